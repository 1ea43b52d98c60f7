// One hit: its card, and its details.

import { facts, largePreview, linkTo, showFace, tags } from "../parts/faces.js";
import { known } from "../parts/known.js";
import { badge, button, el, fill, unseen } from "../shared/dom.js";
import { moreLike } from "./query.js";

const MATCHED = { content: "content", class: "class", both: "content and class" };
const EMAIL = /([\w.+-]+@[\w-]+(?:\.[\w-]+)+)/;

const sharesNothing = ({ owner }) => owner !== known.status.name && known.owners.find(({ name }) => name === owner)?.previews === false;
const absence = ({ gap }) => (gap ? `No preview (${gap})` : "No preview");

export function hitCard(hit, previews, open) {
  const face = el("span", { className: "face", ariaBusy: true }), name = el("bdi", { className: "name" }, hit.id);
  const card = el("li", {}, button([
    face,
    el("span", { className: "line" }, name, el("span", { className: "number" }, unseen("score "), hit.score.toFixed(2))),
    el("span", { className: "muted" }, `${hit.owner} · ${hit.modality}`),
    el("span", { className: "chips" }, tags(hit.classes), hit.weak && badge("warn", "weak")),
  ], open, { className: `stop tile-card${hit.weak ? " weak" : ""}` }));
  const show = (preview) => {
    showFace(face, preview, absence(preview));
    if (preview.title) fill(name, el("span", { className: "brief" }, preview.title));
  };
  if (sharesNothing(hit)) show({});
  else previews.whenSeen(card, hit, show);
  return card;
}

function whomToAsk({ owner, id, contact }) {
  if (owner === known.status.name) return "This item is your own.";
  if (!contact) return `${owner}, which has not named a contact. Quote the id.`;
  const mail = (address) => el("a", { href: `mailto:${address}?subject=${encodeURIComponent(`Your item ${id}`)}` }, address);
  return /^https?:\S+$/.test(contact) ? linkTo(contact) : contact.split(EMAIL).map((part, at) => (at % 2 ? mail(part) : part));
}

export function hitDetails(hit, close) {
  const face = el("div", { className: "face", ariaBusy: true }), about = el("div", { className: "stack" });
  const title = el("h2", { dir: "auto" }), list = el("div");
  function show(preview) {
    fill(title, preview.title || hit.id);
    fill(list, facts([
      ["Owner", hit.owner], ["Id", hit.id], ["Modality", hit.modality],
      ["Whom to ask", whomToAsk(hit)],
      ["Link", preview.link && linkTo(preview.link)],
      ["Score", `${hit.score.toFixed(3)}, by ${MATCHED[hit.matched]}${hit.weak ? ". This is weak: an unrelated item could have matched as well." : ""}`],
      ["Likely classes", hit.classes.length > 0 && el("span", { className: "chips" }, tags(hit.classes))],
      ...Object.entries(hit.fields).sort(),
    ]));
  }
  show({});
  (sharesNothing(hit) ? Promise.resolve({}) : largePreview(hit)).then((preview) => {
    showFace(face, preview, absence(preview));
    show(preview);
  });
  const onclick = () => {
    close();
    moreLike(hit);
  };
  fill(about, title, list, el("div", {}, button("More like this", onclick, { className: "primary" })));
  return [face, about];
}

// One of the owner's own items: its card, and its details.

import { facts, largePreview, linkTo, showFace, tags } from "../parts/faces.js";
import { known } from "../parts/known.js";
import { moreLike } from "../search/query.js";
import { button, el, fill, percent, unseen } from "../shared/dom.js";

const MOST_REMEMBERED = 500;
// Cards are made again after each label, and their pictures should not flicker.
const remembered = new Map();

export const keyOf = ({ modality, id }) => `${modality}/${id}`;
export const forgetPreviews = () => remembered.clear();
const owned = (item) => ({ ...item, owner: known.status.name });
const names = (classes) => classes.join(", ") || "no class";

function verdict({ label, suggestion, certainty, suggested_before: before }) {
  return el("span", { className: "chips" },
    label.length
      ? [unseen("labelled "), ...tags(label, "given")]
      : [unseen("suggested "), ...tags(suggestion.length ? suggestion : ["no class"], "guessed"), el("small", {}, percent(certainty))],
    before && el("small", {}, label.length ? `looks like ${names(suggestion)}, was ${names(before)}` : `was ${names(before)}`));
}

/** With `select`, a click selects the card, and a second button opens it. */
export function itemCard(item, { previews, asText, open, select, isSelected }) {
  const face = el("span", { className: "face" }), key = keyOf(item);
  const fields = Object.entries(item.fields).map(([name, value]) => `${name}: ${value}`).join(" · ");
  const parts = [
    face,
    el("span", { className: "name" }, item.title && el("bdi", { className: "brief" }, item.title), el("bdi", { className: item.title ? "muted id" : "" }, item.id)),
    asText && el("bdi", { className: "muted fields" }, fields),
    verdict(item),
  ];
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    open();
  };
  const card = select
    ? el("li", {},
      el("label", { className: "tile-card" },
        el("input", { type: "checkbox", className: "stop", checked: isSelected, onclick: select, onkeydown }), parts),
      button("Open", open, { className: "opener", tabIndex: -1, ariaLabel: `Open ${item.id}` }))
    : el("li", {}, button(parts, open, { className: "stop tile-card" }));
  const show = (preview) => showFace(face, asText ? { text: preview.text } : preview, item.modality);
  show(remembered.get(key) ?? item);
  if (item.has_file && !remembered.has(key)) {
    previews.whenSeen(card, owned(item), (preview) => {
      if (remembered.size > MOST_REMEMBERED) forgetPreviews();
      if (!preview.gap) remembered.set(key, preview);
      show(preview);
    });
  }
  return card;
}

export function itemDetails(item, close) {
  const face = el("div", { className: "face", ariaBusy: true }), list = el("div");
  const show = ({ link }) => fill(list, facts([
    ["Id", item.id], ["Modality", item.modality], ["Link", link && linkTo(link)],
    ["Label", item.label.length ? el("span", { className: "chips" }, tags(item.label, "given")) : "None"],
    ["Looks like", item.guesses.map(({ name, probability }) => `${name} ${percent(probability)}`).join(", ")],
    ...Object.entries(item.fields).sort(),
  ]));
  show({});
  largePreview(owned(item)).then((preview) => {
    showFace(face, preview, "No preview");
    show(preview);
  });
  const onclick = () => {
    close();
    moreLike(owned(item));
  };
  return [face, el("div", { className: "stack" },
    el("h2", { dir: "auto" }, item.title ?? item.id), list, el("div", {}, button("More like this", onclick, { className: "primary" })))];
}

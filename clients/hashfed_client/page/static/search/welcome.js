// Where to start, before anything has been searched for.

import { showFace } from "../parts/faces.js";
import { Grid } from "../parts/grid.js";
import { known } from "../parts/known.js";
import { Previews } from "../parts/previews.js";
import { api } from "../shared/api.js";
import { $, button, el, empty, fill } from "../shared/dom.js";
import { moreLike, searchFor } from "./query.js";

const ITEMS = 14;
const MOST_CLASSES = 40;

function itemCard(item, previews) {
  const own = { ...item, owner: known.status.name }, face = el("span", { className: "face" });
  const card = el("li", {}, button([face, el("bdi", { className: "name" }, item.title ?? item.id)], () => moreLike(own),
    { className: "stop tile-card", ariaLabel: `Search by ${item.modality} ${item.id}` }));
  showFace(face, item, item.modality);
  if (item.has_file) previews.whenSeen(card, own, (preview) => showFace(face, preview, item.modality));
  return card;
}

export async function showWelcome(signal) {
  const { status, classes } = known;
  if (!status.revision) return fill($("#welcome"), empty("Searching can start once the federation's classes have arrived."));
  const { items } = await api("v1/items", { query: { limit: ITEMS }, signal }).catch(() => ({ items: [] }));
  if (signal.aborted) return;
  const list = el("ol", { className: "grid", ariaLabel: "Some of your items" }), previews = new Previews(signal);
  new Grid(list).show(items.map((item) => itemCard(item, previews)));
  fill($("#welcome"),
    el("p", { className: "muted" }, `Hits come from the whole federation. They match by ${status.reads.content ? "what they show or say" : "class"}, and not by keyword.`),
    el("h2", {}, "Start from a class"),
    el("div", { className: "chips" }, classes.slice(0, MOST_CLASSES).map(({ name }) => button(name, () => searchFor({ class: name }), { className: "pill" }))),
    items.length > 0 && [el("div", { className: "row" }, el("h2", {}, "Or from one of your items"), el("a", { href: "#collection" }, "Browse them all")), list]);
}

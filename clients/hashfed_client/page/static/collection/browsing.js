// The page of own items that the address holds, and which of them are selected.

import { changed, current, go, onView } from "../parts/address.js";
import { openDetails } from "../parts/dialog.js";
import { download } from "../parts/files.js";
import { filterBar } from "../parts/filters.js";
import { Grid } from "../parts/grid.js";
import { known, onKnown } from "../parts/known.js";
import { Previews } from "../parts/previews.js";
import { api } from "../shared/api.js";
import { $, button, count, el, empty, fill, notice, plural, setOptions } from "../shared/dom.js";
import { itemCard, itemDetails, keyOf } from "./item.js";
import { showLists, titleOf } from "./lists.js";

const PAGE = 48;
const TYPING_PAUSE = 200;
const form = $("#browse"), selection = new Set();
const browse = (changes, options) => go("collection", changed(current().params, { offset: null, ...changes }), options);
const showFilters = filterBar($("#item-filters"), true, (where) => browse({ where }));
let loading = new AbortController(), items = [], anchor = 0, loadedAt, typing, announce;

export const grid = new Grid($("#items"));
export const shown = () => items;
export const selected = () => items.filter((item) => selection.has(keyOf(item)));
/** `listener` is called whenever the items or the selection change. */
export const onSelection = (listener) => (announce = listener);

export function select(chosen) {
  selection.clear();
  for (const item of chosen) selection.add(keyOf(item));
  $("#items").querySelectorAll("input").forEach((box, at) => (box.checked = selection.has(keyOf(items[at]))));
  announce();
}

function toggle(at, { shiftKey, target }) {
  const range = shiftKey ? items.slice(Math.min(anchor, at), Math.max(anchor, at) + 1) : [items[at]];
  anchor = at;
  select(target.checked ? [...selected(), ...range] : selected().filter((item) => !range.includes(item)));
}

function draw(params, reply, step) {
  const was = items[grid.index], offset = Number(params.get("offset")), asText = params.get("layout") === "text";
  const previews = new Previews(loading.signal), index = grid.index;
  items = reply.items;
  const stayed = was ? items.findIndex((item) => keyOf(item) === keyOf(was)) : -1;
  $("#items").classList.toggle("as-text", asText);
  grid.show(items.map((item, at) => itemCard(item, {
    previews,
    asText,
    open: () => openDetails(items, at, itemDetails, grid),
    select: known.status.may_write && ((event) => toggle(at, event)),
    isSelected: selection.has(keyOf(item)),
  })), step === null ? 0 : stayed < 0 ? index : stayed + step);
  fill($("#items-title"), el("bdi", {}, titleOf(params)), " ", el("small", {}, plural(reply.total, "item")));
  fill($("#items-outcome"), reply.notices.map((text) => notice("warn", text)), !items.length && !reply.notices.length && empty("There are no such items."));
  const turn = (text, to) => button(text, () => {
    if (to === null) return;
    grid.focus(0);
    browse({ offset: to });
  }, { ariaDisabled: to === null });
  fill($("#pager"), reply.total > PAGE && [
    turn("Previous page", offset ? Math.max(0, offset - PAGE) : null),
    el("span", { className: "muted" }, `${count(offset + 1)} to ${count(offset + items.length)}`),
    turn("Next page", reply.next),
  ]);
  announce();
}

/** Loads the page again. The focus moves `step` on from its item, or to the first if that is null. */
export async function reload(step = 0) {
  loading.abort();
  const { signal } = (loading = new AbortController()), { view, params } = current();
  if (view !== "collection") return;
  try {
    const reply = await api("v1/items", { query: changed(params, { layout: null, limit: PAGE }), signal });
    loadedAt = reply.last_change;
    // Labelling can empty the last page.
    if (!reply.items.length && Number(params.get("offset"))) browse({ offset: Math.floor(Math.max(0, reply.total - 1) / PAGE) * PAGE }, { replace: true });
    else draw(params, reply, step);
  } catch (error) {
    if (signal.aborted) return;
    draw(params, { items: [], total: 0, notices: [] }, null);
    fill($("#items-outcome"), notice("bad", error.message));
  }
}

onView("collection", (params) => {
  setOptions(form.modality, Object.keys(known.status.items), "All");
  form.modality.parentElement.hidden = form.modality.length < 3;
  for (const name of ["find", "modality", "layout"]) form[name].value = params.get(name) ?? "";
  form.order.value = params.get("order") ?? "id";
  showFilters(params.getAll("where"));
  showLists(params);
  select([]);
  reload(null);
});

// Somebody else, or a retraining, has changed the items.
onKnown(["status"], ({ status }) => status.last_change > loadedAt && reload());

form.oninput = ({ target }) => {
  clearTimeout(typing);
  const apply = () => current().view === "collection" && browse({ [target.name]: target.value }, { replace: target === form.find && current().params.has("find") });
  if (target === form.find) typing = setTimeout(apply, TYPING_PAUSE);
  else apply();
};
form.onsubmit = (event) => {
  event.preventDefault();
  grid.focus(0);
};

$("#download-labels").onclick = () => api("v1/labels.csv").then(
  (table) => download("labels.csv", table), (error) => fill($("#items-outcome"), notice("bad", error.message)));

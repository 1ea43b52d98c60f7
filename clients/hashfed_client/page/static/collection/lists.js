// The lists that the collection can be seen through: all items, those to label next, and each class's.

import { changed, current, go } from "../parts/address.js";
import { known, onKnown } from "../parts/known.js";
import { $, count, el, fill, total } from "../shared/dom.js";

const select = $("#lists"), narrow = matchMedia("(max-width: 52rem)");
const NO_LIST = { show: null, label: null, suggested: null, order: null, offset: null };
const nameOf = (params) => String(new URLSearchParams(["show", "label", "suggested"].filter((key) => params.has(key)).map((key) => [key, params.get(key)])));
const ORDERS = { "show=unlabelled": "least_sure" };

export function titleOf(params) {
  if (params.has("suggested")) return `Suggested as ${params.get("suggested")}`;
  if (params.has("label")) return `Labelled as ${params.get("label")}`;
  return { unlabelled: "Unlabelled", labelled: "Labelled", changed: "Changed by the last retraining" }[params.get("show")] ?? "All items";
}

export function showLists(params) {
  const { status, classes } = known, chosen = nameOf(params);
  const all = total(Object.values(status.items)), labelled = total(Object.values(status.labelled));
  const option = (text, number, query) => {
    const value = String(new URLSearchParams(query));
    return (number !== 0 || value === chosen || !value) && el("option", { value, selected: value === chosen }, number === null ? text : `${text} (${count(number)})`);
  };
  const group = (label, options) => options.some(Boolean) && el("optgroup", { label }, options);
  const { scrollTop } = select;
  fill(select,
    option("All items", all, {}),
    option("Unlabelled", all - labelled, { show: "unlabelled" }),
    option("Labelled", labelled, { show: "labelled" }),
    chosen === "show=changed" && option("Changed by retraining", null, { show: "changed" }),
    group("Suggested, to confirm", classes.map(({ name, suggested }) => option(name, suggested, { suggested: name }))),
    group("Labelled as", classes.map(({ name, labelled: number }) => option(name, number, { label: name }))));
  select.size = narrow.matches ? 1 : select.querySelectorAll("option, optgroup").length + 1;
  select.scrollTop = scrollTop;
}

const update = () => current().view === "collection" && showLists(current().params);
onKnown(["status", "classes"], update);
narrow.onchange = update;

select.onchange = () => {
  const list = Object.fromEntries(new URLSearchParams(select.value));
  go("collection", changed(current().params, { ...NO_LIST, ...list, order: list.suggested ? "surest" : ORDERS[select.value] }));
};

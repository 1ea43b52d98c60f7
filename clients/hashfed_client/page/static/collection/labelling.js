// Labelling and removing the selected items, or else the one that has the focus; and undoing labels.

import { current } from "../parts/address.js";
import { ask } from "../parts/dialog.js";
import { known, refreshStatus } from "../parts/known.js";
import { api } from "../shared/api.js";
import { $, fill, notice, plural } from "../shared/dom.js";
import { grid, onSelection, reload, select, selected, shown } from "./browsing.js";
import { pickClasses } from "./picker.js";

const undoable = [];
let queue = Promise.resolve();

const named = ({ id, modality }) => ({ id, modality });
const targets = () => (selected().length ? selected() : shown().slice(grid.index, grid.index + 1));
const confirmable = (items) => items.filter((item) => !item.label.length && item.suggestion.length);

/** The card that had the focus may have gone, even while a dialog was open. */
function regainFocus() {
  if (current().view !== "collection" || document.activeElement.closest("main, header, dialog[open]")) return;
  if (shown().length) grid.focus(grid.index);
  else $("#lists").focus();
}
addEventListener("close", regainFocus, { capture: true });

/** Runs `change` after those before it, so that a quick key acts on the page that they leave. */
export function inTurn(change) {
  queue = queue.then(async () => {
    const chosen = selected(), changing = change();
    select([]);
    try {
      const { said, notices = [], step = chosen.length ? 0 : 1 } = await changing;
      fill($("#done"), said, notices.map((text) => notice("warn", text)));
      await reload(step);
      regainFocus();
      refreshStatus();
    } catch (error) {
      select(chosen);
      fill($("#done"), notice("bad", error.message));
    }
  });
}

async function setLabels(items, classesOf, describe) {
  const labels = items.map((item) => ({ ...named(item), classes: classesOf(item) }));
  const { changed, undo, notices } = await api("v1/labels", { body: { labels } });
  if (changed) undoable.push(undo);
  return { said: changed ? describe(plural(changed, "item")) : "Nothing needed changing.", notices };
}

const confirm = (chosen) => inTurn(() => setLabels(confirmable(chosen()), (item) => item.suggestion, (items) => `Confirmed ${items}.`));
const clear = () => inTurn(() => setLabels(targets(), () => [], (items) => `Cleared the label of ${items}.`));
const selectAll = () => select(selected().length ? [] : shown());

async function relabel() {
  const items = targets(), [first] = items;
  if (!first) return;
  const likely = items.length === 1 ? first.guesses.map(({ name }) => name) : [];
  const ticked = items.length === 1 ? (first.label.length ? first.label : first.suggestion) : [];
  // The picker opens at once, but a change that is still on its way may move the focus.
  const settled = queue.then(targets);
  const classes = await pickClasses(`Label ${plural(items.length, "item")} as`, likely, ticked);
  if (classes) inTurn(async () => setLabels(await settled, () => classes, (some) => `Labelled ${some} as ${classes.join(", ") || "no class"}.`));
}

const undo = () => inTurn(async () => {
  if (!undoable.length) return { said: "There is nothing to undo.", step: 0 };
  const body = undoable.pop();
  const { changed, notices } = await api("v1/labels", { body }).catch((error) => {
    if (error.code !== "not_found") undoable.push(body);
    throw error;
  });
  return { said: `Put back the earlier labels of ${plural(changed, "item")}.`, notices, step: 0 };
});

async function remove() {
  const items = targets().map(named), some = items.length === 1 ? items[0].id : plural(items.length, "item");
  if (!items.length || !(await ask(`Remove ${some}?`, "No search will find what you remove, and this page cannot undo it.", "Remove"))) return;
  inTurn(async () => ({ said: `Removed ${some}.`, ...(await api("v1/items/remove", { body: { items } })) }));
}

const confirmed = () => (selected().length ? selected() : shown());
const BUTTONS = { confirm: () => confirm(confirmed), relabel, "clear-labels": clear, "select-all": selectAll, undo, remove };
for (const [id, action] of Object.entries(BUTTONS)) $(`#${id}`).onclick = ({ target }) => target.ariaDisabled !== "true" && action();

onSelection(() => {
  const chosen = selected().length, ready = confirmable(confirmed()).length;
  fill($("#confirm"), ready ? `Confirm ${chosen || ready === 1 ? ready : `all ${ready}`}` : "Confirm");
  fill($("#select-all"), chosen ? `Unselect ${chosen}` : "Select all");
  $("#confirm").ariaDisabled = !ready;
  $("#undo").ariaDisabled = !undoable.length;
  for (const id of ["relabel", "clear-labels", "remove"]) $(`#${id}`).ariaDisabled = !chosen;
});

const KEYS = { c: () => confirm(targets), l: relabel, x: clear, a: selectAll, u: undo, delete: remove, escape: () => select([]) };
addEventListener("keydown", (event) => {
  if (!known.status?.may_write || current().view !== "collection" || event.target.matches("input:not([type=checkbox]), dialog *")) return;
  const key = event.key.toLowerCase(), isCommand = event.ctrlKey || event.metaKey;
  const isLetterFree = event.target.closest("#items, #actions") && !event.altKey && !event.repeat;
  const action = isCommand ? key === "z" && undo : isLetterFree && KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
});

// Dialogs. The browser keeps the focus inside one, and gives it back afterwards.

import { button, el, fill } from "../shared/dom.js";

export function openDialog(ariaLabel, className, ...content) {
  const dialog = el("dialog", { ariaLabel, className: `card ${className}` }, ...content);
  dialog.addEventListener("close", () => dialog.remove());
  dialog.setAttribute("closedby", "any");
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the person agreed. */
export function ask(question, consequence, yes) {
  const dialog = openDialog(question, "narrow", el("form", { method: "dialog", className: "stack" },
    el("h2", {}, question), el("p", {}, consequence),
    el("div", { className: "chips" }, el("button", { autofocus: true }, "Cancel"), el("button", { value: "yes", className: "danger" }, yes))));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}

/** Shows `describe(things[index], close)`, with a way to its neighbours. The grid's focus ends on the last one seen. */
export function openDetails(things, index, describe, grid) {
  const body = el("div", { className: "details" }), place = el("span", { className: "muted", role: "status" });
  const previous = button("Previous", () => show(index - 1)), next = button("Next", () => show(index + 1));
  const close = () => dialog.close();
  const dialog = openDialog("Details", "stack",
    el("div", { className: "row" }, place, previous, next, button("Close", close, { autofocus: true })), body);
  function show(to) {
    if (!things[to]) return;
    const hadFocus = body.contains(document.activeElement);
    index = to;
    previous.ariaDisabled = index === 0;
    next.ariaDisabled = index === things.length - 1;
    fill(place, `${index + 1} of ${things.length}`);
    fill(body, describe(things[index], close));
    if (hadFocus) next.focus();
  }
  dialog.onkeydown = ({ key }) => show(index + { ArrowLeft: -1, ArrowRight: 1 }[key]);
  dialog.onclose = () => grid.hasFocus && grid.focus(index);
  show(index);
}

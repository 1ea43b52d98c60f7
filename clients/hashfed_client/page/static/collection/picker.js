// Picking the classes of a label. A few letters and Enter are enough.

import { openDialog } from "../parts/dialog.js";
import { known } from "../parts/known.js";
import { button, el, fill } from "../shared/dom.js";

const MOST_SHOWN = 100;

/** Resolves to the classes, or to null. `likely` are listed first, and `ticked` start chosen where several may be. */
export function pickClasses(title, likely, ticked) {
  const several = known.status.multi_label, chosen = new Set(several ? ticked : []);
  const all = [...new Set([...likely, ...known.classes.map(({ name }) => name)])];
  const input = el("input", { role: "combobox", ariaLabel: "Class", ariaExpanded: true, placeholder: "Type to find a class", autocomplete: "off" });
  const list = el("ul", { id: "choices", role: "listbox", ariaLabel: "Classes", ariaMultiSelectable: several, tabIndex: -1 });
  const summary = el("small", { role: "status" });
  let fitting = all, active = several ? -1 : 0, finish;
  input.setAttribute("aria-controls", list.id);

  function draw() {
    fill(list, fitting.slice(0, MOST_SHOWN).map((name, at) => el("li", {
      id: `choice-${at}`, role: "option", className: at === active ? "active" : "", ariaSelected: several ? chosen.has(name) : at === active, onclick: () => take(name),
    }, el("bdi", {}, name), likely.includes(name) && el("small", {}, "likely"))));
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    list.children[active]?.scrollIntoView({ block: "nearest" });
    fill(summary, !fitting.length ? "No class has that in its name." : several && `Chosen: ${[...chosen].join(", ") || "none"}. Enter ticks a class, and Enter again applies.`);
  }
  function take(name) {
    if (!several) return finish([name]);
    if (!chosen.delete(name)) chosen.add(name);
    input.value = "";
    input.focus();
    input.oninput();
  }
  input.oninput = () => {
    const typed = input.value.trim().toLowerCase(), rank = (name) => (name.toLowerCase() === typed ? 0 : name.toLowerCase().startsWith(typed) ? 1 : 2);
    fitting = all.filter((name) => name.toLowerCase().includes(typed)).sort((a, b) => rank(a) - rank(b));
    active = several && !typed ? -1 : 0;
    draw();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step && (event.key !== "Enter" || event.isComposing)) return;
    event.preventDefault();
    if (step) active = Math.max(0, Math.min(active + step, list.children.length - 1));
    else if (active < 0) finish([...chosen]);
    else if (fitting[active]) take(fitting[active]);
    draw();
  };
  const dialog = openDialog(title, "narrow stack", el("h2", {}, title), input, list, summary,
    el("div", { className: "chips" }, several && button("Apply", () => finish([...chosen]), { className: "primary" }), button("Cancel", () => dialog.close())));
  draw();
  return new Promise((resolve) => {
    finish = (classes) => {
      resolve(classes);
      dialog.close();
    };
    dialog.onclose = () => resolve(null);
  });
}

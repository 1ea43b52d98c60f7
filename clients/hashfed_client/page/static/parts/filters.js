// Filters on fields. Each is picked from the known fields, and kept as text such as year>=1990.

import { api } from "../shared/api.js";
import { button, el, fill, notice } from "../shared/dom.js";
import { openDialog } from "./dialog.js";
import { chip } from "./faces.js";

const SIGNS = { "=": "is", "!=": "is not", ">=": "is at least", "<=": "is at most", ">": "is above", "<": "is below" };
const NUMBER_OR_DATE = /^([+-]?(\d+\.?\d*|\.\d+)|\d{4}-\d\d(-\d\d)?)$/;
const parts = (filter) => filter.match(/^(.+?)(!=|<=|>=|=|[<>](?!.*=))(.*)$/s)?.slice(1) ?? [filter, "=", ""];

/** The filters as a search takes them. */
export function whereOf(filters) {
  const byName = Map.groupBy(filters.map(parts), ([name]) => name);
  return Object.fromEntries([...byName].map(([name, own]) => [name, Object.fromEntries(
    [...Map.groupBy(own, ([, sign]) => sign)].map(([sign, alike]) => [sign, alike.map(([, , value]) => value)]))]));
}

function problemWith(sign, value, values) {
  if (!["=", "!="].includes(sign)) return NUMBER_OR_DATE.test(value) ? "" : "Give a number, or a date such as 1990-05-31.";
  return /[=<>]/.test(value) && !values.includes(value) ? "Give only one value here, and add a filter for each other one." : "";
}

function pickFilter(fields, add) {
  const options = (pairs) => pairs.map(([value, text]) => el("option", { value }, text));
  const name = el("select", {}, options(Object.keys(fields).map((one) => [one, one])));
  const sign = el("select", {}, options(Object.entries(SIGNS)));
  const value = el("input", { required: true, autocomplete: "off" }), choices = el("datalist", { id: "field-values" });
  const examples = el("small");
  value.setAttribute("list", choices.id);
  const update = () => {
    const values = fields[name.value];
    fill(choices, options(values.map((one) => [one, ""])));
    fill(examples, `Seen so far: ${values.slice(0, 6).join(" · ")}${values.length > 6 ? " …" : ""}`);
  };
  const oninput = () => value.setCustomValidity(problemWith(sign.value, value.value.trim(), fields[name.value]));
  const onsubmit = () => {
    const typed = value.value.trim(), spellings = fields[name.value].filter((one) => one.trim().toLowerCase() === typed.toLowerCase());
    add((sign.value.match(/^!?=/) && spellings.length ? spellings : [typed]).map((one) => name.value + sign.value + one));
  };
  name.onchange = update;
  update();
  const dialog = openDialog("Add a filter", "narrow", el("form", { method: "dialog", className: "stack", oninput, onsubmit },
    el("h2", {}, "Add a filter"), el("label", {}, "Field", name), el("label", {}, "Comparison", sign), el("label", {}, "Value", value),
    choices, examples,
    el("div", { className: "chips" }, el("button", { className: "primary" }, "Add"), button("Cancel", () => dialog.close()))));
}

function explain(text) {
  const dialog = openDialog("Add a filter", "narrow stack", notice("warn", text), button("Close", () => dialog.close()));
}

/** Puts the button for a new filter in `place`. Returns a function that shows the filters in force. */
export function filterBar(place, onlyOwn, onChange) {
  let filters = [];
  const chips = el("span", { className: "chips wide-row" });
  const none = onlyOwn ? "Your items have no fields to filter by." : "No hit so far has had a field to filter by. Search first, to learn other owners' fields.";
  const adder = button("Add a filter", () => api("v1/fields", { query: { only_own: onlyOwn } }).then(
    (fields) => (Object.keys(fields).length ? pickFilter(fields, (more) => onChange([...new Set([...filters, ...more])])) : explain(none)),
    (error) => explain(error.message)));
  fill(place, adder, chips);
  return (latest) => {
    filters = latest;
    fill(chips, filters.map((filter) => {
      const [name, sign, value] = parts(filter);
      return chip(`${name} ${SIGNS[sign]} ${value}`, () => {
        adder.focus();
        onChange(filters.filter((other) => other !== filter));
      });
    }));
  };
}

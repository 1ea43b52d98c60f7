// Building the page. Strings only ever become text nodes, so other people's words stay text.

export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const fill = (node, ...children) => node.replaceChildren(...present(children));

/** A message of ours, in which `backticks` mark a command. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part));

/** `tone` is good, busy, warn, bad or plain. */
export const notice = (tone, text) => el("p", { className: `notice ${tone}` }, prose(text));
export const button = (text, onclick, more) => el("button", { type: "button", onclick, ...more }, text);
export const unseen = (text) => el("span", { className: "unseen" }, text);
export const badge = (tone, text) => el("span", { className: `badge ${tone}` }, text);
export const empty = (text) => el("p", { className: "empty" }, prose(text));

const TONES = { ready: "good", finished: "good", training: "busy", failed: "bad", revoked: "bad", "shut out": "bad", stopped: "warn" };
export function stateBadge({ state, progress }) {
  return badge(TONES[state] ?? "plain", state === "training" && progress ? `training ${percent(progress)}` : state);
}

export const cohortLine = (cohort) => el("p", {}, stateBadge(cohort), " ", prose(cohort.text));

export function tile(label, value, note) {
  return el("div", { className: "card tile" }, el("dt", {}, label), el("dd", {}, value, note && el("small", {}, note)));
}

/** `columns` maps each heading to a function of a row. A heading that starts with "#" is for numbers. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const parts = Object.entries(columns).map(([key, cell]) => ({
    heading: key.replace(/^#/, ""), className: key.startsWith("#") ? "number" : "", cell,
  }));
  const line = (row) => el("tr", {}, parts.map(({ heading, className, cell }) => {
    const content = cell(row) ?? null;
    const node = el("td", { className }, el("div", {}, content ?? "–"));
    node.classList.toggle("blank", content === null);
    node.dataset.label = heading;
    return node;
  }));
  const headings = parts.map(({ heading, className }) => el("th", { className, scope: "col" }, heading));
  return el("table", { className: parts.length > 3 ? "wide" : "" },
    el("thead", {}, el("tr", {}, headings)), el("tbody", {}, rows.map(line)));
}

/** Keeps the choice, and leaves a list that has not changed alone, since it may be open. */
export function setOptions(select, values, anyLabel, labelOf = String) {
  const chosen = select.value;
  const wanted = ["", ...new Set(chosen ? [...values, chosen] : values)];
  if (String(wanted) === String([...select.options].map((option) => option.value)) && select.length) return;
  fill(select, wanted.map((value) => el("option", { value, selected: value === chosen }, value ? labelOf(value) : anyLabel)));
}

export const count = (number) => number?.toLocaleString("en");
export const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
export const counts = (items) => Object.entries(items).map(([name, n]) => `${count(n)} ${name}`).join(", ");

export function moment(seconds) {
  const date = new Date(1000 * seconds);
  // The Swedish form is ISO 8601 in local time, as the commands print it.
  return el("time", { dateTime: date.toISOString() }, date.toLocaleString("sv-SE"));
}

// The address holds the view and all that it shows, as in #search?text=boat, so reloading and Back keep both.

import { $ } from "../shared/dom.js";
import { known } from "./known.js";

const links = [...document.querySelectorAll("nav a")];
const views = new Map();

export function current() {
  const [, name, query] = location.hash.match(/^#?(\w*)\??(.*)$/s);
  return { view: views.has(name) ? name : "search", params: new URLSearchParams(query) };
}

/** `show` gets the address's parameters, and whether the person has just asked for them. */
export const onView = (name, show) => views.set(name, show);

export function showAddress(_, isAsked = false) {
  const { view, params } = current();
  for (const link of links) {
    const isShown = link.dataset.view === view;
    link.ariaCurrent = isShown ? "page" : null;
    $(`#${link.dataset.view}-view`).hidden = !isShown;
    if (!isShown) continue;
    // Coming back to a view finds it as it was left.
    link.hash = addressOf(view, params);
    document.title = [params.get("text"), link.textContent, known.status.name].filter(Boolean).join(" · ");
  }
  views.get(view)(params, isAsked);
}

export const addressOf = (view, params) => `#${view}?${new URLSearchParams(params)}`.replace(/\?$/, "");

/** A copy of `params`. A list gives a key several values, and an empty value takes it out. */
export function changed(params, changes) {
  const copy = new URLSearchParams(params);
  for (const [key, values] of Object.entries(changes)) {
    copy.delete(key);
    for (const value of [values].flat()) if (value) copy.append(key, value);
  }
  return copy;
}

export function go(view, params, { state = null, replace = false } = {}) {
  const address = addressOf(view, params);
  history[replace || address === location.hash ? "replaceState" : "pushState"](state, "", address);
  showAddress(null, true);
}

addEventListener("popstate", () => known.status && showAddress());

// Talking to the page's server.

import { $, el, fill, notice } from "./dom.js";

// The token comes after the link's "#", which is never sent, and stays with this tab and origin.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", location.pathname);
  }
  return token;
}
takeToken();
addEventListener("hashchange", () => takeToken() && location.reload());

function askForToken() {
  if ($("#token")) return;
  const input = el("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim().split("token=").pop());
    location.reload();
  };
  const form = el("form", { className: "card sign-in stack", onsubmit },
    el("h1", {}, "This page needs its token"),
    el("p", { className: "muted" }, "Open the link that the command printed, or paste it here."),
    sessionStorage.getItem("token") && notice("bad", "That token is wrong, or the page was started again with a new one."),
    el("label", {}, "Link or token", input),
    el("button", { className: "primary" }, "Open"));
  document.body.classList.add("locked");
  document.body.append(el("main", {}, form));
  input.focus();
}

/** The reply as JSON. Throws an Error whose message can be shown. */
export async function api(path, { query = {}, body, signal } = {}) {
  const token = encodeURIComponent(sessionStorage.getItem("token") ?? "");
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { "hashfed-token": token, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new Error("The page's server does not answer. Check that its `ui` command is still running.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) askForToken();
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error ?? `The server failed with status ${response.status}. Its log says why.`);
}

/**
 * Calls `draw` with what `load` gives, at once and whenever it changes, while `place` is in view.
 * A failure shows in `place`, beside what was last drawn. Returns a function that loads again at once.
 */
export function watch(place, load, draw, seconds = 2) {
  let drawn, trouble, timer, latest = 0;
  async function refresh() {
    const mine = ++latest;
    clearTimeout(timer);
    if (place.parentElement.checkVisibility() && (!document.hidden || drawn === undefined)) {
      const { data, error } = await load().then((data) => ({ data }), (error) => ({ error }));
      if (mine !== latest) return;
      if (error?.message !== trouble) fill(place, error && notice("bad", `${error.message} Trying again.`));
      trouble = error?.message;
      if (!error && JSON.stringify(data) !== drawn) draw(data);
      if (!error) drawn = JSON.stringify(data);
    }
    timer = setTimeout(refresh, 1000 * seconds);
  }
  refresh();
  return refresh;
}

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

// An address that is opened in a new tab gets the token from a tab that has it, and nothing is kept on disk.
const tabs = new BroadcastChannel(`token ${location.pathname}`);
let isAccepted = false;
tabs.onmessage = ({ data }) => {
  const mine = sessionStorage.getItem("token");
  if (!data && mine && isAccepted) tabs.postMessage(mine);
  if (data && $("#token") && data !== mine) {
    sessionStorage.setItem("token", data);
    location.reload();
  }
};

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
  tabs.postMessage(null);
}

/** The reply, from JSON or else as a Blob. Throws an Error whose message can be shown. */
export async function api(path, { query = {}, body, signal } = {}) {
  const token = encodeURIComponent(sessionStorage.getItem("token") ?? "");
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { "hashfed-token": token, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new Error("The page's server does not answer. Check your connection, or tell whoever runs it.");
  });
  if (response.ok) {
    isAccepted = true;
    return response.headers.get("content-type") === "application/json" ? response.json() : response.blob();
  }
  if (response.status === 401) askForToken();
  const reply = await response.json().catch(() => ({}));
  const { error = `The server answered with status ${response.status}.`, fix = "", code } = reply;
  throw Object.assign(new Error(`${error} ${fix}`.trim()), { code });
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
      if (error?.message !== trouble) fill(place, error && notice("bad", error.message));
      trouble = error?.message;
      if (!error && JSON.stringify(data) !== drawn) draw(data);
      if (!error) drawn = JSON.stringify(data);
    }
    timer = setTimeout(refresh, 1000 * seconds);
  }
  refresh();
  return refresh;
}

// Running the search that the address holds, and listing its hits.

import { addressOf, changed, current, onView } from "../parts/address.js";
import { openDetails } from "../parts/dialog.js";
import { download } from "../parts/files.js";
import { Grid } from "../parts/grid.js";
import { known, onKnown, refreshOwners } from "../parts/known.js";
import { Previews } from "../parts/previews.js";
import { api } from "../shared/api.js";
import { $, button, empty, fill, notice, plural } from "../shared/dom.js";
import { onRefusal, showQuery } from "./box.js";
import { hitCard, hitDetails } from "./hit.js";
import { hasQuery, refine, remember, requestOf, uploadOf } from "./query.js";
import { showWelcome } from "./welcome.js";

const PAGE = 24;
const grid = new Grid($("#hits"));
let running = new AbortController(), previews, shownKey, hits = [], said = new Set();

function reset(title) {
  running.abort();
  running = new AbortController();
  previews = new Previews(running.signal);
  [hits, said] = [[], new Set()];
  $("#welcome").hidden = Boolean(title);
  $("#results").hidden = !title;
  $("#download-hits").hidden = true;
  $("#hits").ariaBusy = false;
  fill($("#results-title"), title);
  for (const part of ["#outcome", "#hits", "#later", "#more"]) fill($(part));
}

onRefusal((message) => {
  shownKey = null;
  reset("No search");
  fill($("#outcome"), notice("bad", message));
});

/** Each notice is shown once: above the hits, or below them where it came with a later page. */
function showNotices(place, { notices, missing }) {
  const absent = Object.entries(missing).map(([owner, why]) => `${owner} (${why})`).join(", ");
  const fresh = [...notices, absent && `Left out, wholly or in part: ${absent}.`].filter((text) => text && !said.has(text));
  for (const text of fresh) said.add(text);
  place.append(...fresh.map((text) => notice("warn", text)));
}

function showHits(params, reply) {
  const first = hits.length, owners = new Set([...hits, ...reply.hits].map((hit) => hit.owner));
  hits.push(...reply.hits);
  grid.append(reply.hits.map((hit, at) => hitCard(hit, previews, () => openDetails(hits, first + at, hitDetails, grid))));
  // The button that was pressed has gone.
  if (document.activeElement === document.body || $("#more").contains(document.activeElement)) grid.focus(first);
  fill($("#results-title"), hits.length ? `${reply.next ? "The best " : ""}${plural(hits.length, "hit")} from ${plural(owners.size, "owner")}` : "No hits");
  showNotices($(first ? "#later" : "#outcome"), reply);
  if (!hits.length && !said.size) $("#outcome").append(empty("Nothing was found. Loosen the filters, or search for something else."));
  $("#download-hits").hidden = !hits.length;
  fill($("#more"), reply.next
    ? button("Show more", () => load(params, PAGE, reply.next))
    : reply.unrelated_left_out && button("Show unrelated items too", () => refine({ all: "1", n: hits.length + PAGE })));
  if (first) history.replaceState(history.state, "", addressOf("search", changed(params, { n: hits.length })));
}

async function load(params, k, after = null) {
  const { signal } = running, place = $(after ? "#later" : "#outcome");
  if ($("#hits").ariaBusy === "true") return;
  $("#hits").ariaBusy = true;
  place.querySelector(".bad")?.remove();
  try {
    const reply = await api("v1/search", { body: { ...requestOf(params), k, after }, signal });
    if (current().view === "search") showHits(params, reply);
    else shownKey = null;
  } catch (error) {
    if (signal.aborted) return;
    if (!after) fill($("#results-title"), "The search failed");
    // The notice at the top of the page gives the cause of these.
    const isCutOff = ["unreachable", "shut_out"].includes(error.code);
    place.append(notice("bad", isCutOff ? "The search did not get through to the other owners." : error.message));
    fill($("#more"), error.code !== "refused" && button("Try again", () => load(params, k, after)));
    refreshOwners();
  }
  $("#hits").ariaBusy = false;
}

function show(params, isAsked) {
  const key = `${changed(params, { n: null })} ${uploadOf(params)?.stamp}`;
  remember(params);
  if (key === shownKey && !isAsked) return;
  shownKey = key;
  showQuery(params);
  reset(hasQuery(params) && "Searching…");
  if (hasQuery(params)) return load(params, params.get("n") ?? PAGE);
  if (document.activeElement === document.body) $("#box").text.focus();
  showWelcome(running.signal);
}

onView("search", show);
onKnown(["classes"], () => known.classes.length && !$("#welcome").hidden && showWelcome(running.signal));

$("#download-hits").onclick = async () => {
  try {
    const body = { ...requestOf(current().params), k: hits.length, previews: true };
    download("hits.csv", await api("v1/search.csv", { body }));
  } catch (error) {
    fill($("#outcome"), notice("bad", error.message));
  }
};

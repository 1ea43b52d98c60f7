// Retraining with its progress, what it changed, and the quality of each class.

import { addressOf, onView } from "./parts/address.js";
import { known, onKnown, refreshStatus } from "./parts/known.js";
import { api, watch } from "./shared/api.js";
import { $, badge, cohortLine, count, el, fill, moment, notice, percent, plural, table, tile } from "./shared/dom.js";

const MOST_CLASSES_SHOWN = 500;
const section = (title, ...content) => el("section", { className: "card stack" }, el("h2", {}, title), ...content);
const aside = (...text) => el("p", { className: "muted" }, text);
const listLink = (query, text) => el("a", { href: addressOf("collection", query) }, text);
const names = (classes) => el("bdi", {}, classes.join(", ") || "no class");

function drawJob({ job, model, notices }) {
  const idle = model ? "Trained" : known.status?.revision ? "Nothing to train" : "Waiting for the federation's classes";
  const title = { training: job.stage ?? "Training", failed: "Training failed", stopped: "Stopped", idle }[job.state];
  // A screen reader hears each new stage, but not each step of it.
  if ($("#job").textContent !== title) fill($("#job"), title);
  $("#retrain").ariaDisabled = job.state === "training";
  fill($("#job-details"),
    job.state === "training" && [
      el("progress", { ariaLabel: "Training", ...(job.progress && { value: job.progress }) }),
      aside(job.progress && `${percent(job.progress)} of this stage is done. `, model && "Searching and labelling go on meanwhile."),
    ],
    job.state === "failed" && notice("bad", job.error),
    job.state === "stopped" && notice("warn", "Training was stopped before it finished. Retraining takes it up again, and so does starting the owner."),
    job.state === "idle" && model && aside("A label changes its own item's code at once. Retraining learns from all the labels, and codes the other items again."),
    notices.map((text) => notice("warn", text)));
}

function tiles({ kind, score, chance, rows, unlabelled, epochs, seconds, device }) {
  return el("dl", { className: "tiles" },
    kind === "names"
      ? tile("Classes", "By name", "and by the labels, with no validation score")
      : [
        tile("Validation score", score?.toFixed(3) ?? "–", score === null ? "no rows were held out" : `chance is ${chance.toFixed(3)}`),
        tile("Encoder", kind.toUpperCase(), `${epochs} epochs, ${seconds.toFixed(1)} s on ${device}`),
      ],
    tile("Labels learned from", count(rows), unlabelled ? `${count(unlabelled)} more rows had none` : null));
}

function changes({ changes: { score_before: before, rows_before: rowsBefore, items, moves }, score, rows }) {
  return section("What the last retraining changed",
    el("p", {}, `It learned from ${plural(rows, "label")}, against ${count(rowsBefore)} before. `,
      before !== null && score !== null && `The validation score went from ${before.toFixed(3)} to ${score.toFixed(3)}. `,
      items ? listLink({ show: "changed" }, `${plural(items, "item")} got another suggestion.`) : "No item got another suggestion."),
    items > 0 && table({ Before: (move) => names(move.before), Now: (move) => names(move.now), "#Items": (move) => count(move.items) }, moves));
}

function quality({ classes, kind }) {
  const modalities = [...new Set(classes.flatMap(({ scores }) => Object.keys(scores)))];
  const weakness = ({ scores, lacks, labelled }) => (lacks ? labelled / 1e9 - (lacks === "training rows" ? 2 : 1) : Math.min(...Object.values(scores)));
  const score = (modality) => ({ scores: { [modality]: now }, scores_before: { [modality]: before } }) => (now === undefined ? null : [
    now.toFixed(3), before !== undefined && before.toFixed(3) !== now.toFixed(3) && ` (was ${before.toFixed(3)})`, el("progress", { value: now, ariaHidden: true }),
  ]);
  const mark = ({ lacks }) => (lacks === "training rows" ? badge("warn", kind === "names" ? "no labels yet" : "no training rows") : lacks && kind !== "names" && badge("plain", "too few rows to score"));
  return section("Quality by class",
    aside(modalities.length ? "The score is the average precision on validation rows. The weakest come first." : "The classes with the fewest labels come first."),
    table({
      Class: (one) => [listLink({ suggested: one.name, order: "surest" }, el("bdi", {}, one.name)), " ", mark(one)],
      "#Labelled items": (one) => count(one.labelled),
      ...Object.fromEntries(modalities.map((modality) => [`#Score for ${modality}`, score(modality)])),
    }, classes.toSorted((a, b) => weakness(a) - weakness(b)).slice(0, MOST_CLASSES_SHOWN)),
    classes.length > MOST_CLASSES_SHOWN && aside(`${count(classes.length - MOST_CLASSES_SHOWN)} stronger classes are not shown.`));
}

let drawnModel;
const refresh = watch($("#training-trouble"), () => api("v1/training"), (reply) => {
  const { model } = reply;
  drawJob(reply);
  if (JSON.stringify(model) === drawnModel) return;
  drawnModel = JSON.stringify(model);
  fill($("#model"), model && [model.changes && changes(model), tiles(model), quality(model)]);
  refreshStatus();
}, 1);
onView("training", refresh);

onKnown(["status"], ({ status }) => fill($("#setup"),
  status.cohort && section("Cohort", cohortLine(status.cohort)),
  section("Items",
    table({
      Modality: ([modality]) => modality,
      "#Labelled": ([modality]) => count(status.labelled[modality]),
      "#Unlabelled": ([modality, all]) => count(all - status.labelled[modality]),
    }, Object.entries(status.items), status.withdrawn ? "This owner has withdrawn its items." : "No items yet."),
    aside(status.codes === "hold" ? "Their codes are held here. " : "Their codes are published to the broker. ",
      status.detail && `The detail model is ${status.detail}. `, "The certificate runs until ", moment(status.certificate_expires), "."))));

$("#retrain").onclick = async ({ target }) => {
  if (target.ariaDisabled === "true") return;
  fill($("#retrain-trouble"));
  await api("v1/training", { body: {} }).catch((error) => fill($("#retrain-trouble"), notice("bad", error.message)));
  refresh();
};

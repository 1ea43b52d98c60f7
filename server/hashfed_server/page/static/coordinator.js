import { api, watch } from "./shared/api.js";
import {
  $, badge, cohortLine, count, counts, el, fill, moment, notice, setOptions, stateBadge, table, tile, total,
} from "./shared/dom.js";

const AUDIT_TONES = { refusal: "bad", revocation: "bad", absence: "warn" };
const filters = $("#audit-filters");
const milliseconds = (value) => (value === null ? "–" : `${value.toFixed(value < 100 ? 1 : 0)} ms`);
const isMember = (owner) => !["invited", "revoked"].includes(owner.state);

function drawTiles(status) {
  const members = status.owners.filter(isMember);
  const items = members.flatMap((owner) => Object.entries(owner.items));
  fill($("#tiles"),
    tile("Owners online", `${members.filter((owner) => owner.online).length} of ${members.length}`),
    tile("Items", count(total(items.map(([, n]) => n))), [...new Set(items.map(([modality]) => modality))].join(", ")),
    tile("Queries a second", status.queries_per_second.toFixed(2), "over the last minute"),
    tile("Median latency", milliseconds(status.p50_ms),
      status.p99_ms === null ? "no recent queries" : `99% within ${milliseconds(status.p99_ms)}`),
    tile("Classes", count(status.classes), `${status.bits} bits, revision ${status.revision}`));
}

function drawOwners({ owners, revision }) {
  fill($("#owners"), table({
    Owner: (owner) => el("strong", {}, owner.name),
    State: (owner) => [
      stateBadge(owner),
      owner.state === "training" && el("progress", { value: owner.progress, ariaLabel: `Training of ${owner.name}` }),
      owner.encoder_revision && owner.encoder_revision < revision
        ? el("small", {}, `encoder at revision ${owner.encoder_revision}`) : null,
    ],
    Connection: (owner) => (isMember(owner) ? badge(owner.online ? "good" : "warn", owner.online ? "online" : "offline") : null),
    Codes: (owner) => owner.codes,
    Items: (owner) => counts(owner.items) || null,
    "#Training rows": (owner) => count(owner.rows || null),
    "#Score": (owner) => owner.score?.toFixed(3),
    "Last contact": (owner) => owner.last_contact && moment(owner.last_contact),
  }, owners, "Nobody has joined yet. Start with `hashfed coordinator invite NAME`."));
}

function drawBrokers({ brokers }) {
  fill($("#brokers"), brokers.length > 1 && [el("h2", {}, "Brokers"), table({
    Broker: (broker) => el("strong", {}, broker.address),
    State: (broker) => badge(broker.state === "serving" ? "good" : "warn", broker.state),
    "#Changes behind": (broker) => count(broker.behind),
    "#Owners online": (broker) => count(broker.owners_online),
    "#Queries a second": (broker) => broker.queries_per_second.toFixed(2),
    "Last report": (broker) => broker.last_report && moment(broker.last_report),
  }, brokers)]);
}

watch($("#trouble"), () => api("status"), (status) => {
  document.title = `${status.name} · coordinator`;
  fill($("#name"), status.name);
  fill($("#state"), status.serving ? badge("good", "serving") : badge("warn", "not serving"));
  const lost = status.brokers.some((broker) => broker.state === "serving") ? "join" : "search";
  fill($("#advice"), !status.serving && notice("warn", `Nobody can ${lost} until you start \`hashfed coordinator serve\`.`));
  drawTiles(status);
  drawOwners(status);
  drawBrokers(status);
  fill($("#cohorts"), status.cohorts.length > 0 && [el("h2", {}, "Cohorts"), status.cohorts.map(cohortLine)]);
  const names = status.owners.map((owner) => owner.name);
  setOptions(filters.by, names, "By anyone", (name) => `By ${name}`);
  setOptions(filters.of, names, "Of anyone", (name) => `Of ${name}`);
  setOptions(filters.kind, status.audit_kinds, "All kinds");
});

filters.onchange = watch($("#audit-trouble"), () => api("audit", { query: new FormData(filters) }), (entries) => {
  fill($("#audit"), table({
    Time: (entry) => moment(entry.time),
    Kind: (entry) => badge(AUDIT_TONES[entry.kind] ?? "plain", entry.kind),
    By: (entry) => entry.actor,
    Detail: (entry) => (entry.kind === "search" ? `searched ${entry.detail || "nobody"}` : entry.detail),
    "#Count": (entry) => count(entry.times),
  }, entries, "No entries."));
});

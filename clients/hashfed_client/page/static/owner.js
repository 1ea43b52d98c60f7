// The owner's page: its header, and the start of its four views.

import "./collection/labelling.js";
import "./collection/adding.js";
import "./ledger.js";
import "./search/results.js";
import "./training.js";
import { showAddress } from "./parts/address.js";
import { known, onKnown, refreshOwners } from "./parts/known.js";
import { $, badge, fill, notice, stateBadge } from "./shared/dom.js";

const ASK = "Tell whoever runs this page.";

function advice({ state, error, running }) {
  if (["revoked", "left", "shut out"].includes(state)) {
    // Where the coordinator has just refused a call, that refusal is on show already.
    return known.refusal !== "shut_out" && notice("bad", `${error} ${ASK}`);
  }
  return !running && notice("warn", `This owner is not running, so it gets no new classes and answers no other owner. ${ASK}`);
}

onKnown(["status", "refusal"], ({ status, refusal }) => {
  const isCutOff = refusal && status.state === "ready";
  document.body.classList.toggle("may-write", status.may_write);
  fill($("#name"), status.name);
  fill($("#federation"), `in ${status.federation}`);
  fill($("#state"),
    isCutOff ? badge("warn", "not connected") : stateBadge(status),
    !status.may_write && badge("plain", "read-only"));
  fill($("#advice"), advice(status));
});

onKnown(["status"], showAddress, { once: true });
addEventListener("popstate", refreshOwners);

addEventListener("keydown", (event) => {
  const field = [...document.querySelectorAll("[aria-keyshortcuts='/']")].find((one) => one.checkVisibility());
  if (event.key !== "/" || !field || event.target.matches("input:not([type=checkbox]), dialog *")) return;
  event.preventDefault();
  field.select();
});

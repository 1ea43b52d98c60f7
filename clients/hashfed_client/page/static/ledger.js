// What has left this machine.

import { onView } from "./parts/address.js";
import { onKnown } from "./parts/known.js";
import { api, watch } from "./shared/api.js";
import { $, count, fill, moment, table } from "./shared/dom.js";

const COLUMNS = {
  Kind: (sent) => sent.kind,
  Recipient: (sent) => sent.recipient,
  "#Messages": (sent) => count(sent.messages),
  "#Bytes": (sent) => count(sent.bytes),
  "#Last sent": (sent) => moment(sent.time),
};

onKnown(["status"], ({ status: { share, contact } }) => fill($("#sharing"),
  share.length
    ? `Other owners may ask for a hit's ${new Intl.ListFormat("en-GB").format(share)}, under your policy.`
    : "You share no titles, links or previews.",
  contact && ` They see this as your contact: ${contact}`));

onView("ledger", watch($("#ledger-trouble"), () => api("v1/ledger"), ({ totals, latest }) => {
  fill($("#totals"), table(COLUMNS, totals, "Nothing has left yet."));
  fill($("#latest"), table(COLUMNS, latest, "No entries."));
}));

// What every view needs to know of this owner and its federation, kept up to date.

import { api, watch } from "../shared/api.js";
import { $ } from "../shared/dom.js";

/** `refusal` is the code of the error, while the coordinator does not answer. */
export const known = { status: null, owners: [], classes: [], refusal: null };
const listeners = new Set();

/** Calls `listener` with `known` whenever one of `keys` changes, from the first status on. */
export function onKnown(keys, listener, { once = false } = {}) {
  listeners.add({ keys, listener, once });
}

function learn(key, value) {
  if (JSON.stringify(known[key]) === JSON.stringify(value)) return;
  const isFirst = !known.status;
  known[key] = value;
  for (const entry of known.status ? listeners : []) {
    if (!isFirst && !entry.keys.includes(key)) continue;
    if (entry.once) listeners.delete(entry);
    entry.listener(known);
  }
}

export const refreshStatus = watch($("#trouble"), () => api("v1/status"), (status) => {
  learn("status", status);
  if (status.revision) api("v1/classes").then((classes) => learn("classes", classes), () => {});
}, 3);

async function loadOwners() {
  try {
    const owners = await api("v1/owners");
    learn("refusal", null);
    return owners;
  } catch (error) {
    // Without a code it is the page's own server that fails, and the status says that.
    if (!error.code) return known.owners;
    if (error.code !== known.refusal) refreshStatus();
    learn("refusal", error.code);
    throw error;
  }
}

export const refreshOwners = watch($("#connection"), loadOwners, (owners) => learn("owners", owners), 5);

// A search as the address holds it, and as the API takes it.

import { changed, current, go } from "../parts/address.js";
import { whereOf } from "../parts/filters.js";
import { known } from "../parts/known.js";

const NO_QUERY = { text: null, file: null, row: null, class: null, item: null, like: null, as: null };
// Browsers limit what an entry of their history may hold.
const MOST_KEPT_CHARACTERS = 12e6;
let lastUpload = null, lastParams = new URLSearchParams();

export const hasQuery = (params) => ["text", "file", "class", "item", "like"].some((key) => params.has(key));

/** An address cannot hold a file, so that is kept with the browser's history. */
export function uploadOf(params) {
  return [history.state?.upload, lastUpload].find((upload) => upload?.name === params.get("file"));
}

export function remember(params) {
  lastParams = params;
  lastUpload = uploadOf(params) ?? lastUpload;
}

/** Searches with these changes to the address. */
export function refine(changes, upload) {
  const params = changed(current().view === "search" ? current().params : lastParams, { n: null, all: null, ...changes });
  const kept = upload ? (lastUpload = { ...upload, stamp: Math.random() }) : uploadOf(params);
  go("search", params, { state: kept?.content.length < MOST_KEPT_CHARACTERS ? { upload: kept } : null });
}

/** Searches for something else, under the same filters. */
export const searchFor = (query, upload) => refine({ ...NO_QUERY, ...query }, upload);

export function moreLike({ owner, modality, id, classes = [] }) {
  searchFor(owner === known.status.name ? { item: id, as: modality } : { like: [owner, modality, id, ...classes] });
}

/** Throws an Error that can be shown. */
export function requestOf(params) {
  const upload = uploadOf(params), [owner, modality, id, ...classes] = params.getAll("like");
  if (params.has("file") && !upload) {
    throw new Error(`This search used the file ${params.get("file")}, which an address cannot hold. Add it again.`);
  }
  return {
    text: params.get("text"),
    file: upload && { name: upload.name, content: upload.content, row: params.get("row") ?? 0 },
    classes: params.has("class") ? params.getAll("class") : null,
    item: params.get("item"),
    like: owner && { owner, modality, id, classes },
    modality: params.get("as"),
    match: params.has("class") ? null : params.get("match"),
    owners: params.getAll("owner"),
    modalities: params.getAll("modality"),
    where: whereOf(params.getAll("where")),
    max_per_owner: params.get("most"),
    include_own: params.has("own"),
    include_unrelated: params.has("all"),
  };
}

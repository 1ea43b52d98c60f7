// The small parts that hits and own items are both shown with. Other owners' words only ever become text.

import { api } from "../shared/api.js";
import { button, el, fill } from "../shared/dom.js";

const LARGE_PIXELS = 720;

export const chip = (text, remove) => el("span", { className: "chip" }, el("bdi", {}, text), button("×", remove, { ariaLabel: `Remove ${text}` }));
export const tags = (names, className = "") => names.map((name) => el("bdi", { className: `tag ${className}` }, name));

/** Anything but an http or https address stays text. */
export function linkTo(address) {
  const url = URL.parse(address);
  if (!["http:", "https:"].includes(url?.protocol)) return el("bdi", {}, address);
  return el("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, url.href);
}

/** Shows the preview's picture, or else its text, or else `otherwise`. */
export function showFace(face, { image, text }, otherwise) {
  face.ariaBusy = false;
  if (image) fill(face, el("img", { src: image, alt: "" }));
  else fill(face, text ? el("bdi", { className: "excerpt" }, text) : el("span", { className: "muted" }, otherwise));
}

export const largePreview = ({ owner, modality, id }) =>
  api("v1/preview", { query: { owner, modality, id, pixels: LARGE_PIXELS } }).catch(() => ({ gap: "no answer" }));

/** `rows` are pairs of a name and what to show, which is left out where it is empty. */
export const facts = (rows) => el("dl", { className: "facts" },
  rows.filter(([, value]) => value && value.length !== 0).map(([name, value]) => [el("dt", {}, el("bdi", {}, name)), el("dd", { dir: "auto" }, value)]));

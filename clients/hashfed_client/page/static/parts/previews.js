// Previews are fetched only for what comes into view.

import { api } from "../shared/api.js";

// A browser opens six connections to a server. These limits keep some free for the next search,
// and keep one slow owner from taking all of the rest.
const AT_ONCE = 4;
const AT_ONCE_AN_OWNER = 2;

export class Previews {
  #unseen = new Map();
  #waiting = [];
  #asking = [];
  #gaps = new Map();
  #signal;
  // One observer reports its nodes in order, so the best hits are asked for first.
  #observer = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      this.#observer.unobserve(target);
      if (this.#unseen.has(target)) this.#waiting.push(this.#unseen.get(target));
      this.#unseen.delete(target);
      this.#advance();
    }
  }, { rootMargin: "100px" });

  constructor(signal) {
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#observer.disconnect());
  }

  /** Calls `show` with the item's preview, or with only the `gap` that explains its absence. */
  whenSeen(node, { owner, modality, id }, show) {
    this.#unseen.set(node, { owner, modality, id, show });
    this.#observer.observe(node);
  }

  async #advance() {
    const hasRoom = ({ owner }) => this.#asking.filter((other) => other === owner).length < AT_ONCE_AN_OWNER;
    const at = this.#waiting.findIndex(hasRoom);
    if (at < 0 || this.#asking.length >= AT_ONCE || this.#signal.aborted) return;
    const [{ show, ...query }] = this.#waiting.splice(at, 1);
    this.#asking.push(query.owner);
    // An owner that has failed once is not waited for again on this page of hits.
    const preview = await (this.#gaps.get(query.owner)
      ?? api("v1/preview", { query, signal: this.#signal }).catch(() => ({ gap: "no answer" })));
    if (preview.gap) this.#gaps.set(query.owner, { gap: preview.gap });
    this.#asking.splice(this.#asking.indexOf(query.owner), 1);
    if (!this.#signal.aborted) show(preview);
    this.#advance();
  }
}

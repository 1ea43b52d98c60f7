// A grid of cards is one stop for Tab, and the arrow keys move within it. Each card has one `.stop`.

export class Grid {
  #list;

  constructor(list) {
    this.#list = list;
    list.addEventListener("focusin", (event) => this.#mark(this.#stops.findIndex((stop) => stop.closest("li").contains(event.target))));
    list.addEventListener("keydown", (event) => {
      const to = event.altKey ? undefined : this.#after(event.key);
      if (to === undefined) return;
      event.preventDefault();
      this.focus(to);
    });
  }

  get #stops() {
    return [...this.#list.querySelectorAll(".stop")];
  }

  /** The card that has the focus, or had it last. */
  get index() {
    return Math.max(0, this.#stops.findIndex((stop) => stop.tabIndex === 0));
  }

  get hasFocus() {
    return this.#list.contains(document.activeElement);
  }

  show(cards, index = 0) {
    const hadFocus = this.hasFocus;
    this.#list.replaceChildren(...cards);
    this.#mark(index);
    if (hadFocus) this.focus(index);
  }

  append(cards) {
    const { index } = this;
    this.#list.append(...cards);
    this.#mark(index);
  }

  focus(index) {
    const stop = this.#mark(index);
    stop?.focus({ preventScroll: true });
    stop?.closest("li").scrollIntoView({ block: "nearest" });
  }

  #mark(index) {
    const stops = this.#stops, chosen = stops[Math.max(0, Math.min(index, stops.length - 1))];
    for (const stop of stops) stop.tabIndex = stop === chosen ? 0 : -1;
    return chosen;
  }

  #after(key) {
    const { index } = this, columns = getComputedStyle(this.#list).gridTemplateColumns.split(" ").length;
    const up = index < columns ? index : index - columns;
    return { ArrowLeft: index - 1, ArrowRight: index + 1, ArrowUp: up, ArrowDown: index + columns, Home: 0, End: Infinity }[key];
  }
}

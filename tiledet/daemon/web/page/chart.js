// Bars for each hour of a day. A pointer, a finger or the arrow keys choose an hour, whose counts are then spelt out.

import { element, fromTemplate, partsOf, setText } from "./dom.js";
import { clamp } from "./viewport.js";
import { formatDuration, formatHour } from "./words.js";

const LABELLED_HOURS = 6; // apart: four labels fit a phone
const GAP_S = 180; // unwatched in an hour: more than a restart takes, and than the counts may be behind
const STEPS = [1, 2, 3, 4, 5, 10]; // of the scale's middle line, times a power of ten

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The top of a scale whose middle is a round number too. */
function roundUp(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, most / 2)));
  return 2 * power * STEPS.find((step) => 2 * step * power >= most);
}

export class Chart {
  node = fromTemplate("chart");
  parts = partsOf(this.node);
  #table = [];
  #watchedS = [];
  #chosen = null; // the index of an hour. Until the reader has chosen, the busiest is spelt out

  /** `names` are those of each hour's bars, `hours` their Unix times, and `linkTo(hour)` leads to its visits. */
  constructor(title, about, names, hours, linkTo) {
    Object.assign(this, { names, hours, linkTo });
    const { plot, axis, totals } = this.parts;
    this.parts.title.textContent = title;
    this.parts.about.textContent = about;
    Object.assign(plot, { ariaLabel: `Hour at ${title}`, ariaValueMin: 0, ariaValueMax: hours.length - 1 });
    for (const name of names) totals.appendChild(element("li", "")).append(element("strong", ""), element("span", name));
    for (const hour of hours) {
      plot.appendChild(element("div", "", "hour")).append(...names.map(() => element("i", "")));
      axis.append(element("span", new Date(hour * 1000).getHours() % LABELLED_HOURS ? "" : formatHour(hour)));
    }
    plot.onpointerdown = plot.onpointermove = ({ x }) => {
      const { left, width } = plot.getBoundingClientRect();
      this.#choose(Math.floor(((x - left) / width) * hours.length));
    };
    plot.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!step || event.altKey) return;
      event.preventDefault();
      this.#choose(this.#shownIndex + step);
    };
  }

  /** A count for each name in each hour, or null where none is known; and the seconds for which each was watched. */
  update(table, watchedS) {
    const { plot, totals, top, middle } = this.parts;
    const known = table.filter(Boolean);
    const most = roundUp(Math.max(0, ...known.flat()));
    [this.#table, this.#watchedS] = [table, watchedS];
    setText(top, most.toLocaleString());
    setText(middle, (most / 2).toLocaleString());
    for (const [bar, item] of [...totals.children].entries()) {
      setText(item.firstChild, known.length ? sum(known.map((counts) => counts[bar])).toLocaleString() : "–");
    }
    for (const [index, column] of [...plot.children].entries()) {
      column.classList.toggle("unknown", !table[index] || this.#hasGap(index));
      for (const [bar, node] of [...column.children].entries()) {
        const count = table[index]?.[bar] ?? 0;
        node.style.height = count ? `max(2px, ${(100 * count) / most}%)` : "0";
      }
    }
    this.#spellOut();
  }

  #hasGap(index) {
    const passedS = Math.min(3600, Date.now() / 1000 - this.hours[index]);
    return this.#watchedS[index] !== null && passedS - this.#watchedS[index] > GAP_S;
  }

  get #shownIndex() {
    const totals = this.#table.map((counts) => (counts ? sum(counts) : -1));
    return this.#chosen ?? totals.indexOf(Math.max(...totals));
  }

  #choose(index) {
    this.#chosen = clamp(index, 0, this.hours.length - 1);
    this.#spellOut();
  }

  #spellOut() {
    const { plot, when, what, visits } = this.parts;
    const index = this.#shownIndex;
    const [hour, counts] = [this.hours[index], this.#table[index]];
    const hasAny = Boolean(counts?.some(Boolean));
    const isIdle = this.#chosen === null && !hasAny;
    const watchedS = this.#watchedS[index];
    const gap = counts && this.#hasGap(index) ? ` · watched for ${formatDuration(watchedS)}` : "";
    const span = `${formatHour(hour)} to ${formatHour(hour + 3600)}${gap}`;
    const absence = watchedS === null ? "Nothing is kept of that time" : "The camera was not watching";
    const words = counts?.map((count, bar) => `${this.names[bar]}: ${count}`).join(" · ");
    setText(when, isIdle ? "Nothing was counted" : this.#chosen === null ? `Busiest: ${span}` : span);
    setText(what, isIdle ? "" : (words ?? (hour > Date.now() / 1000 ? "Still to come" : absence)));
    Object.assign(plot, { ariaValueNow: index, ariaValueText: `${when.textContent}. ${what.textContent}` });
    for (const [each, column] of [...plot.children].entries()) column.classList.toggle("chosen", each === index && !isIdle);
    visits.href = this.linkTo(hour);
    visits.style.visibility = hasAny ? "" : "hidden";
  }
}

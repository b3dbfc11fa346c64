// A day's counts: a chart by the hour for each line, each zone and each camera's whole picture.

import { get, url } from "./api.js";
import { Chart } from "./chart.js";
import { byId, partsOf, setText } from "./dom.js";
import { addressOf, Filters, from, upTo } from "./filters.js";
import { findCamera, onStatus, status } from "./status.js";
import { describeWay, formatSince, toFieldValue, WAYS } from "./words.js";

const HOUR_S = 3600;
const QUICKEST_MS = 3000; // between refreshes, each of which reads a day's events
const SLOWEST_MS = 60_000; // a new hour or day makes no event
const view = byId("counts");
const parts = partsOf(view);
const filters = new Filters(parts.form, "counts");
const charts = new Map(); // by place

const toDayValue = (date) => toFieldValue(date).slice(0, 10);

/** The midnight that opens a day, or one so many days later. No day is today. */
function findMidnight(day, daysLater = 0) {
  const date = new Date(`${day || toDayValue(new Date())}T00:00`);
  date.setDate(date.getDate() + daysLater);
  return date;
}

/** Keeps an answer of /api/counts up to date, while it is wanted. */
class Poll {
  answer = null;
  #asked = null; // the last question, and the news that it followed
  #isWaiting = false;

  constructor(onAnswer = () => {}, onError = () => {}) {
    Object.assign(this, { onAnswer, onError });
  }

  /** `news` is any text that changes when the counts may have. */
  async update(query, news) {
    const [question, sinceMs] = [JSON.stringify(query), performance.now() - this.#asked?.at];
    const isDue = !this.#isWaiting && sinceMs > (news === this.#asked?.news ? SLOWEST_MS : QUICKEST_MS);
    if (question === this.#asked?.question && !isDue) return;
    const mine = (this.#asked = { question, news, at: performance.now() });
    this.#isWaiting = true;
    const outcome = await get("api/counts", query).catch((error) => error);
    if (mine !== this.#asked) return;
    this.#isWaiting = false;
    if (outcome instanceof Error) {
      mine.news = null;
      return this.onError(outcome);
    }
    this.answer = outcome;
    this.onAnswer(outcome);
  }

  forget() {
    this.answer = this.#asked = null;
  }
}

const today = new Poll();
const chosen = new Poll(showCharts, (error) => setText(parts.note, `Cannot load the counts. ${error.message} Trying again…`));

/** Undefined until it is known. */
export function countToday(camera, line, direction) {
  const rows = today.answer?.counts.filter((row) => row.camera === camera && row.line === line && row.direction === direction);
  return rows?.reduce((sum, row) => sum + row.count, 0);
}

export function showCounts(address) {
  filters.read(address);
  parts.day.value ||= toDayValue(new Date());
  parts.download.href = url("api/counts", { ...makeQuery(), format: "csv" });
  charts.clear();
  parts.charts.replaceChildren();
  setText(parts.note, "Loading…");
  chosen.forget();
  refresh();
}

function makeQuery() {
  const { camera, label, day } = filters.values;
  return { camera, label, after: from(findMidnight(day)), before: upTo(findMidnight(day, 1)), interval: HOUR_S };
}

function refresh() {
  parts.day.max = toDayValue(new Date());
  parts.later.disabled = parts.day.value >= parts.day.max;
  chosen.update(makeQuery(), status.events);
}

/** Those that are set up now, lines first, and then any that only the day's events have. */
function listPlaces(rows) {
  const cameras = status.cameras.filter(({ name }) => [name, ""].includes(filters.values.camera));
  return [
    ...cameras.flatMap(({ name: camera, lines }) => lines.map(({ name }) => ({ camera, line: name }))),
    ...cameras.flatMap(({ name: camera, zones }) => zones.map(({ name }) => ({ camera, zone: name }))),
    ...cameras.map(({ name }) => ({ camera: name })),
    ...rows,
  ];
}

const keyOf = ({ camera, line, zone }) => JSON.stringify([camera, line ?? null, zone ?? null]);

function showCharts({ counts, events_since, watched_s }) {
  const { day } = filters.values;
  const [start, end] = [0, 1].map((daysLater) => upTo(findMidnight(day, daysLater)));
  const hours = Array.from({ length: Math.ceil((end - start) / HOUR_S) }, (_, index) => start + index * HOUR_S);
  for (const place of listPlaces(counts)) {
    if (charts.has(keyOf(place))) continue;
    charts.set(keyOf(place), makeChart(place, hours));
    parts.charts.append(charts.get(keyOf(place)).node);
  }
  for (const [key, chart] of charts) {
    const table = hours.map(() => chart.names.map(() => 0));
    for (const row of counts.filter((each) => keyOf(each) === key)) {
      table[Math.floor((row.start - start) / HOUR_S)][row.line ? WAYS.indexOf(row.direction) : 0] += row.count;
    }
    const [camera] = JSON.parse(key);
    const watchedS = hours.map((hour) => watched_s[camera]?.[hour] ?? null);
    chart.update(table.map((each, index) => (watchedS[index] || each.some(Boolean) ? each : null)), watchedS);
  }
  const notes = [
    events_since ? `Counts are kept ${formatSince(events_since)}${status.access.record ? "" : ", until tiledet restarts"}.` : "Nothing has come by yet.",
    !status.cameras.some(({ lines }) => lines.length) && "To count what passes each way, open a camera's Zones and add a line.",
  ];
  setText(parts.note, notes.filter(Boolean).join(" "));
}

function makeChart({ camera: name, line, zone }, hours) {
  const camera = findCamera(name);
  const describe = (way) => describeWay(camera, camera?.lines.find((each) => each.name === line), way).words;
  const linkTo = (hour) => {
    const [after, before] = [hour, hour + HOUR_S - 1].map((timestamp) => toFieldValue(new Date(timestamp * 1000)));
    return addressOf("history", { camera: name, line, zone, label: filters.values.label, after, before });
  };
  const about = line ? `Line of ${name}` : zone ? `Zone of ${name}` : "The whole picture";
  return new Chart(line ?? zone ?? name, about, line ? WAYS.map(describe) : [zone ? "Entered" : "Visits"], hours, linkTo);
}

parts.earlier.onclick = () => filters.apply({ day: toDayValue(findMidnight(parts.day.value, -1)) });
parts.later.onclick = () => filters.apply({ day: toDayValue(findMidnight(parts.day.value, 1)) });

onStatus(() => {
  if (status.error) return;
  if (view.offsetParent) refresh();
  const lines = status.cameras.flatMap((camera) => camera.lines);
  if (lines.length && !byId("live").hidden) today.update({ after: from(findMidnight()), interval: 24 * HOUR_S }, JSON.stringify(lines));
});

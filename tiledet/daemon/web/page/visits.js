// A list of visits, newest first, that pages back and keeps itself true without moving under the reader's hand.

import { get, path } from "./api.js";
import { judge } from "./condition.js";
import { fromTemplate, partsOf, setText } from "./dom.js";
import { showPhoto } from "./photo.js";
import { whileBusy } from "./presses.js";
import { findCamera, onStatus, status } from "./status.js";
import { capitalise, formatDuration, formatMoment } from "./words.js";

const REFRESH_MS = 5000; // even with no event: a clip or a dismissal makes none
const MOST_LOOKUPS = 8; // in one refresh and in turn, for long stays that newer visits have pushed off the first page

/** "seen", "hidden", or nothing if its camera cannot say. */
function findSight({ camera: name, object_id, departed }) {
  const camera = findCamera(name);
  return departed === null && judge(camera).isWatching && camera.objects.find((each) => each.object_id === object_id)?.state;
}

/** Nothing leaves a camera that is blind or off, and nothing is known to be there either. */
export function describeStay(visit) {
  if (visit.departed !== null) return `Stayed ${formatDuration(visit.duration_s)}`;
  return { seen: "Still here", hidden: "Just out of sight" }[findSight(visit)] ?? "In view when last watched";
}

export class VisitList {
  /** Hooks for the owner: whether new visits may go in unasked, and what is to be said of an empty list. */
  mayMove = () => false;
  describeEmpty = () => "";
  #rows = new Map(); // by object id: { visit, node }
  #filter = {};
  #next = null;
  #asked = { at: 0, events: null };
  #request = null;
  #isLoaded = false;
  #lookups = 0;

  /** `root` has the parts list, note and fresh, and may have more. */
  constructor(root, pageSize, onOpen) {
    Object.assign(this, { root, pageSize, onOpen, parts: partsOf(root) });
    this.parts.fresh.onclick = () => whileBusy(this.parts.fresh, () => this.#showNewest());
    if (this.parts.more) this.parts.more.onclick = () => whileBusy(this.parts.more, () => this.#load("append"));
    document.addEventListener("visit", ({ detail }) => this.#rows.has(detail.object_id) && this.#show(detail));
    onStatus(() => {
      // After an event the list is fetched anyway, and a visit that has just ended would look unwatched till then.
      const isBehind = !status.error && ![null, status.events].includes(this.#asked.events);
      for (const { visit } of this.#rows.values()) if (visit.departed === null && !isBehind) this.#show(visit);
      const isDue = status.events !== this.#asked.events || performance.now() - this.#asked.at > REFRESH_MS;
      if (isDue && !this.#request && !status.error && root.offsetParent) this.#load("refresh");
    });
  }

  setFilter(filter) {
    [this.#filter, this.#isLoaded] = [filter, false];
    this.#insert({ objects: [], next: null }, false);
    setText(this.parts.note, "Loading…");
    this.#load("replace");
  }

  get #visits() {
    return [...this.parts.list.children].map((node) => this.#rows.get(node.dataset.id).visit);
  }

  async #showNewest() {
    await this.#load("replace");
    const newest = this.parts.list.querySelector("button");
    newest?.scrollIntoView({ block: "nearest" });
    newest?.focus();
  }

  async #load(how) {
    const request = (this.#request = Symbol());
    this.#asked = { at: performance.now(), events: status.events };
    try {
      const query = { ...this.#filter, limit: this.pageSize, cursor: how === "append" ? this.#next : null };
      const page = await get("api/objects", query);
      if (request !== this.#request) return;
      const holdsStill = how === "refresh" && this.#rows.size && !this.mayMove();
      if (holdsStill) await this.#updateInPlace(page.objects);
      else this.#insert(page, how === "append");
      this.#isLoaded = true;
      setText(this.parts.note, this.#rows.size ? "" : this.describeEmpty());
    } catch (error) {
      if (request !== this.#request) return;
      this.#asked.events = null; // so the next status tries again
      setText(this.parts.note, `Cannot ${this.#isLoaded ? "update" : "load"} the visits. ${error.message} Trying again…`);
    } finally {
      if (request === this.#request) this.#request = null;
    }
  }

  #insert({ objects, next }, isOlder) {
    const { list, fresh, more } = this.parts;
    const nodes = objects.map((visit) => this.#show(visit));
    if (isOlder) {
      list.append(...nodes);
    } else {
      // Rows that stay are left in place, so that they keep the focus.
      for (const [id, { node }] of this.#rows) if (!nodes.includes(node) && this.#rows.delete(id)) node.remove();
      nodes.forEach((node, index) => list.children[index] === node || list.insertBefore(node, list.children[index]));
      fresh.hidden = true;
    }
    this.#next = next;
    if (more) more.hidden = !next;
  }

  async #updateInPlace(newest) {
    const known = newest.filter((visit) => this.#rows.has(visit.object_id));
    const count = newest.length - known.length;
    this.parts.fresh.hidden = !count;
    setText(this.parts.fresh, `${count}${count === this.pageSize ? "+" : ""} new`);
    known.forEach((visit) => this.#show(visit));
    const staying = [...this.#rows.values()].filter(({ visit }) => visit.departed === null && !known.includes(visit));
    const first = (this.#lookups += MOST_LOOKUPS) % staying.length;
    for (const { visit } of [...staying.slice(first), ...staying.slice(0, first)].slice(0, MOST_LOOKUPS)) {
      const latest = await get(path`api/objects/${visit.object_id}`).catch(() => visit);
      if (this.#rows.has(visit.object_id)) this.#show(latest);
    }
  }

  #show(visit) {
    const node = this.#rows.get(visit.object_id)?.node ?? fromTemplate("visit-row");
    this.#rows.set(visit.object_id, { visit, node });
    const parts = partsOf(node);
    const list = (verb, names) => (names.length ? `${verb} ${[...new Set(names)].join(", ")}` : []);
    const places = [list("Crossed", visit.crossings.map(({ line }) => line)), list("Entered", visit.zones.map(({ name }) => name))];
    node.dataset.id = visit.object_id;
    node.classList.toggle("dismissed", visit.dismissed);
    // Its departure may bring a better picture, so the address changes with that.
    showPhoto(parts.picture, parts.noPicture, path`api/objects/${visit.object_id}/snapshot.jpg`, { left: visit.departed });
    setText(parts.title, `${capitalise(visit.label)} · ${visit.camera}`);
    setText(parts.time, formatMoment(visit.arrived));
    setText(parts.stay, visit.dismissed ? "Marked as nothing" : describeStay(visit));
    setText(parts.zones, places.flat().join(" · "));
    parts.stay.classList.toggle("here", findSight(visit) === "seen" && !visit.dismissed);
    parts.clip.hidden = !visit.clip;
    parts.button.onclick = () => this.onOpen(visit, this.#visits);
    return node;
  }
}

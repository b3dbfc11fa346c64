// A list of visits, newest first, that pages back and keeps itself true without moving under the reader's hand.

import { get, path, url } from "./api.js";
import { fromTemplate, partsOf, setText } from "./dom.js";
import { findCamera, onStatus, status } from "./status.js";
import { capitalise, formatDuration, formatMoment } from "./words.js";

const REFRESH_MS = 5000; // even with no event: a clip or a dismissal makes none
const MOST_LOOKUPS = 8; // in one refresh and in turn, for long stays that newer visits have pushed off the first page

/** A later event may bring a better picture, so the address changes with it. */
export function pictureOf({ object_id, departed }) {
  return url(path`api/objects/${object_id}/snapshot.jpg`, { left: departed });
}

const isHere = (visit) => visit.departed === null && !status.error && Boolean(findCamera(visit.camera)?.available);

/** Nothing leaves a camera that is blind or off, and nothing is known to be there either. */
export function describeStay(visit) {
  if (visit.departed !== null) return `Stayed ${formatDuration(visit.duration_s)}`;
  return isHere(visit) ? "Still here" : "In view when last watched";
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
    this.parts.fresh.onclick = () => this.#load("replace");
    if (this.parts.more) this.parts.more.onclick = () => this.#load("append");
    document.addEventListener("visit", ({ detail }) => this.#rows.has(detail.object_id) && this.#show(detail));
    onStatus(() => {
      for (const { visit } of this.#rows.values()) if (visit.departed === null) this.#show(visit);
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
    const zones = [...new Set(visit.zones.map((zone) => zone.name))];
    node.dataset.id = visit.object_id;
    node.classList.toggle("dismissed", visit.dismissed);
    parts.picture.onload = parts.picture.onerror = ({ type }) => parts.picture.classList.toggle("missing", type === "error");
    if (parts.picture.getAttribute("src") !== pictureOf(visit)) parts.picture.src = pictureOf(visit);
    setText(parts.title, `${capitalise(visit.label)} · ${visit.camera}`);
    setText(parts.time, formatMoment(visit.arrived));
    setText(parts.stay, visit.dismissed ? "Marked as nothing" : describeStay(visit));
    setText(parts.zones, zones.length ? `Entered ${zones.join(", ")}` : "");
    parts.stay.classList.toggle("here", isHere(visit) && !visit.dismissed);
    parts.clip.hidden = !visit.clip;
    parts.button.onclick = () => this.onOpen(visit, this.#visits);
    return node;
  }
}

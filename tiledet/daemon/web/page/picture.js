// A camera's live picture, on a card or enlarged. It always says how old it is, or why there is none.

import { judge } from "./condition.js";
import { byId, fromTemplate, partsOf, setText } from "./dom.js";
import { Feed } from "./feed.js";
import { Overlay } from "./overlay.js";
import { findCamera, hasPicture, measureTrueShape, status } from "./status.js";
import { Viewport } from "./viewport.js";
import { formatDuration } from "./words.js";

const LIVE_S = 3; // the oldest that is called live: a frame's search, and two pictures on a slow link
const TICK_MS = 100; // half a frame at the usual rate
const SLOWEST_POLL_MS = 500;
const layers = byId("layers").elements;

export class Picture {
  node = fromTemplate("picture");
  parts = partsOf(this.node);
  /** Hooks for the owner: whether to fetch now, what else is wrong, and what follows each change of picture or age. */
  isWanted = () => true;
  listProblems = () => [];
  onUpdate = () => {};
  editor = null; // which draws the shape that it is editing
  cursor = null; // the keyboard's point of the picture
  #backdrop = null;
  #isOnScreen = false;
  #nextLoadAt = 0;
  #shownFacts = [];

  constructor(name, margin = 0) {
    this.feed = new Feed(name);
    this.viewport = new Viewport(this.parts.canvas, margin);
    this.parts.canvas.ariaLabel = `Picture of ${name}`;
    this.observers = [
      new IntersectionObserver((entries) => (this.#isOnScreen = entries.at(-1).isIntersecting)),
      new ResizeObserver(() => this.zoom(1)),
    ];
    for (const observer of this.observers) observer.observe(this.parts.canvas);
    this.closed = new AbortController();
    const { signal } = this.closed;
    document.addEventListener("visibilitychange", () => this.#show(), { signal });
    byId("layers").addEventListener("change", () => this.paint(), { signal });
    this.timer = setInterval(() => this.#tick(), TICK_MS);
    this.#show();
  }

  get camera() {
    return findCamera(this.feed.camera);
  }

  /** "live"; "latest", if the camera itself has nothing newer; "old"; or "none". */
  get freshness() {
    const { camera, feed } = this;
    if (!feed.frame || feed.isFromBefore || !hasPicture(camera)) return "none";
    if (status.error || document.hidden || camera.frozen) return "old";
    if (feed.ageS <= LIVE_S) return "live";
    return feed.ageS <= camera.age_s + LIVE_S ? "latest" : "old";
  }

  close() {
    clearInterval(this.timer);
    this.closed.abort();
    for (const observer of this.observers) observer.disconnect();
    this.node.remove();
  }

  /** As `Viewport.hold`, for a pointer. */
  hold(point) {
    const move = this.viewport.hold(point);
    this.cursor = null;
    return (...how) => {
      move(...how);
      this.paint();
    };
  }

  zoom(factor) {
    const { viewport } = this;
    const middle = viewport.screenSize.map((side) => side / 2);
    viewport.hold(middle)(factor, middle);
    this.pointAt(this.cursor);
  }

  pointAt(cursor) {
    this.cursor = cursor;
    if (cursor) this.viewport.centreOn(cursor);
    this.paint();
  }

  paint() {
    const { viewport, camera, editor } = this;
    const { frame } = this.feed;
    const { canvas } = this.parts;
    if (!frame || !camera || !canvas.clientWidth) return;
    const [width, height] = viewport.screenSize.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    context.scale(devicePixelRatio, devicePixelRatio);
    if (this.#backdrop && this.#backdrop !== frame.bitmap) {
      context.globalAlpha = 0.35; // an earlier whole picture, by which to find one's way while panning
      context.drawImage(this.#backdrop, ...viewport.toRectangle([0, 0, 1, 1]));
      context.globalAlpha = 1;
    }
    context.drawImage(frame.bitmap, ...viewport.toRectangle(frame.crop));

    const overlay = new Overlay(context, viewport);
    if (layers.searched.checked && !editor) overlay.drawSearched(frame.regions);
    if (layers.shapes.checked || editor) {
      const isShown = (kind) => (shape) => !editor?.isEditing(kind, shape.name);
      const occupied = new Set(frame.boxes.flatMap((box) => box.zones));
      for (const mask of camera.masks.filter(isShown("masks"))) overlay.drawMask(mask);
      for (const zone of camera.zones.filter(isShown("zones"))) overlay.drawZone(zone, occupied.has(zone.name));
      for (const line of camera.lines.filter(isShown("lines"))) overlay.drawLine(line, Boolean(editor));
      for (const place of status.dismissals.filter((each) => each.camera === camera.name)) overlay.drawIgnored(place);
    }
    if (layers.boxes.checked || editor) overlay.drawBoxes(frame.boxes, Boolean(editor));
    editor?.paint(overlay);
    overlay.drawLabels();
    if (this.cursor) overlay.drawCursor(this.cursor);
  }

  /** The id of the smallest counted object within `reach` of a point on the screen. */
  findObject([x, y], reach) {
    const hits = (this.feed.frame?.boxes ?? []).flatMap(({ box, object_id }) => {
      const [left, top, width, height] = this.viewport.toRectangle(box);
      const gap = Math.max(0, left - x, x - left - width, top - y, y - top - height);
      return object_id && gap <= reach ? [{ object_id, gap, area: width * height }] : [];
    });
    return hits.sort((a, b) => a.gap - b.gap || a.area - b.area)[0]?.object_id;
  }

  async #tick() {
    const { camera, feed, viewport } = this;
    feed.isFromBefore ||= !hasPicture(camera);
    this.#show();
    const isWatched = this.#isOnScreen && this.parts.canvas.clientWidth && !document.hidden && this.isWanted();
    if (!isWatched || !hasPicture(camera) || status.error || performance.now() < this.#nextLoadAt) return;
    this.#nextLoadAt = Infinity;
    viewport.pictureSize = measureTrueShape(camera);
    const { crop } = viewport;
    const [earlier, share] = [feed.frame?.bitmap, crop[2] - crop[0]];
    const pixels = share * Math.min(viewport.size[0] * Math.min(devicePixelRatio, 2), camera.width);
    const isNew = await feed.load(crop, pixels).catch(() => false);
    this.#nextLoadAt = performance.now() + (isNew ? 0 : Math.min(SLOWEST_POLL_MS, 250 / camera.fps));
    if (!isNew || this.closed.signal.aborted) return;
    const spent = [earlier, this.#backdrop];
    if (feed.frame.crop.join() === "0,0,1,1") this.#backdrop = feed.frame.bitmap;
    for (const bitmap of spent) if (bitmap !== this.#backdrop) bitmap?.close();
    this.#show();
  }

  #show() {
    const { camera, freshness, parts, feed } = this;
    const age = freshness === "live" ? "Live" : `${formatDuration(feed.ageS)} ago`;
    const facts = [freshness, age, camera, feed.frame, status.error, document.hidden];
    if (facts.every((fact, index) => fact === this.#shownFacts[index])) return; // most ticks: spare the battery
    this.#shownFacts = facts;
    if (this.#isOnScreen) this.paint(); // also with no new picture, as the shapes may have changed
    const { state, title, reason, isWatching } = judge(camera);
    const isCovered = freshness === "none" || state === "lost" || state === "frozen";
    Object.assign(this.node.dataset, { freshness, state });
    setText(parts.age, state === "frozen" || (state === "behind" && freshness === "live") ? title : age);
    setText(parts.cover, isCovered ? (isWatching ? "Loading…" : title) : "");
    setText(parts.reason, isCovered && !isWatching ? reason : "");
    setText(parts.warning, status.error ? "" : [isWatching ? reason : "", ...this.listProblems()].join(" ").trim());
    this.onUpdate();
  }
}

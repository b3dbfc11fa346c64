// The list of recent events: one row for each object, which its later events bring up to date.

import { url } from "./api.js";
import { capitalised, duration, fromTemplate, moment } from "./words.js";

const MOST_OBJECTS = 250;
const MOST_ROWS = 40;
const list = document.getElementById("events");
const filter = document.getElementById("filter");
const closeUp = document.getElementById("close-up");
const objects = new Map(); // by id, the last to arrive anywhere last
let pending = false;

filter.onchange = render;

export function setCameras(names) {
  filter.replaceChildren(new Option("All cameras", ""), ...names.map((name) => new Option(name, name)));
  filter.hidden = names.length < 2;
}

export function resetEvents(events) {
  objects.clear();
  events.forEach(addEvent);
  render();
}

export function addEvent(event) {
  const known = objects.get(event.object_id);
  const object = known ?? { since: event.timestamp - event.duration_s, zones: new Set(), stayed_s: null };
  Object.assign(object, { event, stale: true });
  if (event.zone !== null) object.zones.add(event.zone);
  else if (event.event_type === "departure") object.stayed_s = event.duration_s;
  if (event.event_type === "arrival" || !known) {
    object.arrived = event.timestamp - event.duration_s;
    objects.delete(event.object_id);
  }
  objects.set(event.object_id, object);
  if (objects.size > MOST_OBJECTS) objects.delete(objects.keys().next().value);
  if (!pending) requestAnimationFrame(render);
  pending = true;
}

function render() {
  pending = false;
  const chosen = [...objects.values()].filter(({ event }) => !filter.value || event.camera === filter.value);
  const rows = chosen.slice(-MOST_ROWS).reverse().map(row);
  // Rows that stay are left in place, so that they keep the focus and the scroll position.
  for (const old of [...list.children]) if (!rows.includes(old)) old.remove();
  rows.forEach((node, index) => list.children[index] === node || list.insertBefore(node, list.children[index] ?? null));
  document.getElementById("no-events").hidden = rows.length > 0;
}

function row(object) {
  const node = (object.node ??= fromTemplate("event"));
  node.querySelector("time").textContent = moment(object.arrived);
  if (!object.stale) return node;
  object.stale = false;
  const stay = node.querySelector(".stay");
  stay.textContent = stayOf(object);
  stay.classList.toggle("here", object.stayed_s === null);
  node.querySelector("strong").textContent = capitalised(object.event.label);
  node.querySelector(".where").textContent = placeOf(object);
  node.querySelector("img").src = snapshotOf(object);
  node.querySelector("button").onclick = () => show(object);
  return node;
}

function show(object) {
  const { label, score } = object.event;
  const facts = [new Date(object.since * 1000).toLocaleString(), stayOf(object), `${Math.round(score * 100)}% sure`];
  closeUp.querySelector("h2").textContent = `${capitalised(label)} · ${placeOf(object)}`;
  closeUp.querySelector("img").src = snapshotOf(object);
  closeUp.querySelector("p").textContent = facts.join(" · ");
  closeUp.showModal();
}

const placeOf = ({ event, zones }) => [event.camera, ...zones].join(" › ");
const stayOf = ({ stayed_s }) => (stayed_s === null ? "Still here" : `Stayed ${duration(stayed_s)}`);
// A later event may have a better picture, so its time is part of the address.
const snapshotOf = ({ event }) =>
  url(`api/objects/${encodeURIComponent(event.object_id)}/snapshot.jpg`, { at: event.timestamp });

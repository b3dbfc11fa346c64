// What has been marked as nothing: the list of it, and the way back.

import { change } from "./access.js";
import { get, path, send, url } from "./api.js";
import { byId, fromTemplate, partsOf, setChildren, setText } from "./dom.js";
import { onStatus, status } from "./status.js";
import { capitalise, formatMoment } from "./words.js";

const REFRESH_MS = 10_000; // for changes made in another window
const parts = partsOf(byId("ignored"));
let askedAt = -Infinity;

export let dismissals = [];

export async function setDismissed(id, isDismissed) {
  const isDone = await change(() => send(isDismissed ? "POST" : "DELETE", path`api/objects/${id}/dismiss`));
  await refreshDismissals();
  return isDone;
}

export async function refreshDismissals() {
  askedAt = performance.now();
  try {
    dismissals = await get("api/dismissals");
    setChildren(parts.list, dismissals.map(makeRow));
    setText(parts.note, dismissals.length ? "" : "Nothing is ignored.");
  } catch (error) {
    askedAt = -Infinity;
    setText(parts.note, `Cannot load the list. ${error.message} Trying again…`);
  }
}

function makeRow({ object_id, label, camera, timestamp }) {
  const row = fromTemplate("ignored-row");
  const { picture, title, time, undo } = partsOf(row);
  picture.src = url(path`api/objects/${object_id}/snapshot.jpg`);
  title.textContent = `${capitalise(label)} · ${camera}`;
  time.textContent = formatMoment(timestamp);
  undo.onclick = () => setDismissed(object_id, false);
  undo.value = object_id;
  return row;
}

onStatus(() => !status.error && performance.now() - askedAt > REFRESH_MS && refreshDismissals());

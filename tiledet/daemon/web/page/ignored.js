// What has been marked as nothing: the list of it, and the way back.

import { change } from "./access.js";
import { get, path, send, unlessGone } from "./api.js";
import { byId, fromTemplate, partsOf, setText } from "./dom.js";
import { showPhoto } from "./photo.js";
import { onStatus, status } from "./status.js";
import { capitalise, formatMoment } from "./words.js";

const REFRESH_MS = 10_000; // for changes made in another window
const parts = partsOf(byId("ignored"));
const rows = new Map(); // by object id. One that is undone keeps its place until the view is opened again
let askedAt = -Infinity;

export let dismissals = [];

export function showIgnored() {
  rows.clear();
  parts.list.replaceChildren();
  setText(parts.note, "Loading…");
  refreshDismissals();
}

export async function setDismissed(id, isDismissed) {
  const route = path`api/objects/${id}/dismiss`;
  await (isDismissed ? send("POST", route) : send("DELETE", route).catch(unlessGone));
  await refreshDismissals();
}

async function refreshDismissals() {
  const mine = (askedAt = performance.now());
  try {
    const answer = await get("api/dismissals");
    if (mine < askedAt) return;
    dismissals = answer;
    if (!byId("ignored").hidden) showRows();
  } catch (error) {
    askedAt = -Infinity;
    setText(parts.note, `Cannot load the list. ${error.message} Trying again…`);
  }
}

function showRows() {
  for (const dismissal of dismissals.filter((each) => !rows.has(each.object_id))) {
    rows.set(dismissal.object_id, parts.list.appendChild(makeRow(dismissal)));
  }
  for (const [id, row] of rows) {
    const { undo } = partsOf(row);
    undo.disabled = row.classList.toggle("dismissed", !dismissals.some((each) => each.object_id === id));
    setText(undo, undo.disabled ? "Reported again" : "Report it again");
  }
  setText(parts.note, dismissals.length ? "" : "Nothing is ignored.");
}

function makeRow({ object_id, label, camera, timestamp }) {
  const row = fromTemplate("ignored-row");
  const { picture, noPicture, title, time, undo } = partsOf(row);
  showPhoto(picture, noPicture, path`page/dismissals/${object_id}/picture`);
  title.textContent = `${capitalise(label)} · ${camera}`;
  time.textContent = formatMoment(timestamp);
  undo.ariaDescription = `${title.textContent}, ${time.textContent}`;
  undo.onclick = () => change(() => setDismissed(object_id, false), undo);
  return row;
}

onStatus(() => !status.error && performance.now() - askedAt > REFRESH_MS && refreshDismissals());

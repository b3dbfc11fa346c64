// What has been marked as nothing: the list of it, and the way back.

import { change } from "./access.js";
import { path, send, unlessGone } from "./api.js";
import { byId, fromTemplate, partsOf, setText } from "./dom.js";
import { showPhoto } from "./photo.js";
import { onStatus, status } from "./status.js";
import { capitalise, formatMoment } from "./words.js";

const parts = partsOf(byId("ignored"));
const rows = new Map(); // by object id. One that is undone keeps its place until the view is opened again

export function showIgnored() {
  rows.clear();
  parts.list.replaceChildren();
  showRows();
}

export function setDismissed(id, isDismissed) {
  const route = path`api/objects/${id}/dismiss`;
  return isDismissed ? send("POST", route) : send("DELETE", route).catch(unlessGone);
}

function showRows() {
  const { dismissals } = status;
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

onStatus(() => byId("ignored").hidden || showRows());

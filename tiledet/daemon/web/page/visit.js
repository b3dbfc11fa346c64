// One visit in a dialog: its pictures, its clip, where it went and when, and "That is nothing".
// Each part has its place from the start, so nothing moves as the visit goes on.

import { change } from "./access.js";
import { get, path, url } from "./api.js";
import { ask, leave } from "./dialogs.js";
import { byId, element, partsOf, setChildren, setText } from "./dom.js";
import { setDismissed } from "./ignored.js";
import { showPhoto } from "./photo.js";
import { Player } from "./player.js";
import { findCamera, onStatus, status } from "./status.js";
import { describeStay } from "./visits.js";
import { capitalise, describeWay, formatDay, formatDuration, formatTime } from "./words.js";

const CLIP_DUE_S = 10; // from a visit's end until its last frame is on the disk
const dialog = byId("visit");
const parts = partsOf(dialog);
const player = new Player(parts.video, (text) => setText(parts.missing, text));
let id = null;
let visit = null; // until it has been fetched
let shown = "best"; // the key of a moment
let neighbours = []; // the list that it was opened from, to step through
let believedAt = 0; // when the answer that is shown was asked for

export function openVisit(chosen, list = []) {
  [id, visit, shown, neighbours] = [chosen.object_id, chosen, "best", list];
  render();
  show();
}

export function openVisitById(objectId) {
  [id, visit, shown, neighbours] = [objectId, null, "best", []];
  renderAbsence("Loading…");
  show();
  refresh();
}

async function show() {
  if (dialog.open) return;
  await ask(dialog);
  if (!dialog.open) player.stop();
}

function findNeighbour(step) {
  return neighbours[neighbours.findIndex((each) => each.object_id === id) + step];
}

function openNeighbour(step) {
  if (findNeighbour(step)) openVisit(findNeighbour(step), neighbours);
}

function renderAbsence(words) {
  player.stop();
  for (const name of ["newer", "older", "picture", "video", "noPicture", "details"]) parts[name].hidden = true;
  setText(parts.title, "Visit");
  setText(parts.facts, "");
  setText(parts.missing, words);
}

function render() {
  const moments = listMoments();
  const facts = [formatDay(visit.arrived), describeStay(visit), `Best score ${Math.round(visit.score * 100)}%`];
  parts.details.hidden = false;
  parts.newer.hidden = !findNeighbour(-1);
  parts.older.hidden = !findNeighbour(1);
  setText(parts.title, `${capitalise(visit.label)} · ${visit.camera}`);
  setText(parts.facts, facts.join(" · "));
  setText(parts.dismiss, visit.dismissed ? "Report it again" : "That is nothing");
  setText(parts.meaning, visit.dismissed ? "This thing is ignored in this place." : "Stop reporting this thing in this place.");
  setChildren(parts.moments, moments.map(makeMoment));
  parts.download.href = url(path`api/objects/${id}/clip.mp4`);
  parts.download.download = `${id}.mp4`;
  parts.download.style.visibility = visit.clip ? "" : "hidden";
  parts.video.hidden = shown !== "clip";
  parts.picture.hidden = parts.noPicture.hidden = shown === "clip";
  if (shown === "clip") return;
  player.stop();
  const at = moments.find(({ key }) => key === shown)?.at;
  showPhoto(parts.picture, parts.noPicture, path`api/objects/${id}/snapshot.jpg`, at ? { at } : { left: visit.departed });
}

/** Those with a `key` have something to show. */
function listMoments() {
  const camera = findCamera(visit.camera);
  const stayIn = ({ duration_s }) => (duration_s === null ? "not left yet" : `for ${formatDuration(duration_s)}`);
  const stays = visit.zones.map((zone, index) => ({ key: `zone ${index}`, what: `In ${zone.name}, ${stayIn(zone)}`, at: zone.arrived }));
  const crossings = visit.crossings.map(({ line, direction, timestamp }) => {
    const { arrow } = describeWay(camera, camera?.lines.find(({ name }) => name === line), direction);
    return { what: `Crossed ${line} ${arrow}`, at: timestamp };
  });
  const clip = visit.clip ? { key: "clip", what: "Play the clip" } : { what: isClipDue() ? "No clip yet" : "No clip is kept" };
  return [
    { key: "best", what: visit.departed === null ? "Latest picture" : "Best picture" },
    ...(visit.clip || status.access.clips ? [clip] : []),
    { key: "arrival", what: "Came into view", at: visit.arrived },
    ...[...stays, ...crossings].sort((a, b) => a.at - b.at),
  ];
}

const isClipDue = () => visit.departed === null || Date.now() / 1000 < visit.departed + CLIP_DUE_S;

function makeMoment({ key, what, at }) {
  const row = key ? Object.assign(element("button", ""), { value: key, ariaPressed: key === shown }) : element("p", "");
  row.append(element("span", what), element("span", at ? formatTime(at, "medium") : "", "quiet"));
  if (key) row.dataset.key = key;
  return row;
}

async function refresh() {
  const [asked, askedAt] = [id, performance.now()];
  try {
    const latest = await get(path`api/objects/${asked}`);
    if (askedAt < believedAt) return;
    believedAt = askedAt;
    document.dispatchEvent(new CustomEvent("visit", { detail: latest }));
    neighbours = neighbours.map((each) => (each.object_id === asked ? latest : each));
    if (asked !== id || !dialog.open) return;
    if (!visit) setText(parts.missing, "");
    visit = latest;
    render();
  } catch (error) {
    if (asked === id && !visit) renderAbsence(error.status ? error.message : `${error.message} Trying again…`);
  }
}

parts.moments.onclick = ({ target }) => {
  if (!target.closest("button")) return;
  shown = target.closest("button").value;
  render();
  if (shown === "clip") player.play(id);
};
parts.newer.onclick = () => openNeighbour(-1);
parts.older.onclick = () => openNeighbour(1);
addEventListener("keydown", ({ key, target, altKey }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && !altKey && dialog.open && !target.matches("video, input")) openNeighbour(step);
});
parts.dismiss.onclick = () => {
  const [chosen, isDismissed] = [id, !visit.dismissed];
  change(() => setDismissed(chosen, isDismissed).then(refresh), parts.dismiss);
};
dialog.onclick = ({ target }) => target === dialog && leave(dialog);
onStatus(() => dialog.open && !status.error && refresh());

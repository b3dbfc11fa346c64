// One visit in a dialog: its pictures, its clip, where it went and when, and "That is nothing".

import { get, path, url } from "./api.js";
import { ask, leave } from "./dialogs.js";
import { byId, element, partsOf, setChildren, setText, toast } from "./dom.js";
import { setDismissed } from "./ignored.js";
import { Player } from "./player.js";
import { onStatus, status } from "./status.js";
import { describeStay, pictureOf } from "./visits.js";
import { capitalise, formatDay, formatDuration, formatTime } from "./words.js";

const dialog = byId("visit");
const parts = partsOf(dialog);
const player = new Player(parts.video, (text) => setText(parts.missing, text));
let visit = null;
let shown = "best"; // or "clip", or the time of an arrival
let neighbours = []; // the list that it was opened from, to step through

export function openVisit(chosen, list = []) {
  [visit, shown, neighbours] = [chosen, "best", list];
  render();
  if (!dialog.open) ask(dialog);
}

export const openVisitById = (id) => get(path`api/objects/${id}`).then(openVisit, (error) => toast(error.message));

function findNeighbour(step) {
  return neighbours[neighbours.findIndex((each) => each.object_id === visit.object_id) + step];
}

function openNeighbour(step) {
  if (findNeighbour(step)) openVisit(findNeighbour(step), neighbours);
}

function render() {
  parts.newer.hidden = !findNeighbour(-1);
  parts.older.hidden = !findNeighbour(1);
  const facts = [formatDay(visit.arrived), describeStay(visit), `Best score ${Math.round(visit.score * 100)}%`];
  setText(parts.title, `${capitalise(visit.label)} · ${visit.camera}`);
  setText(parts.facts, facts.join(" · "));
  setText(parts.dismiss, visit.dismissed ? "Report it again" : "That is nothing");
  setText(parts.meaning, visit.dismissed ? "This thing is ignored in this place." : "Stop reporting this thing in this place.");
  setChildren(parts.moments, listMoments().map(makeMoment));
  const snapshot = path`api/objects/${visit.object_id}/snapshot.jpg`;
  parts.download.href = url(path`api/objects/${visit.object_id}/clip.mp4`);
  parts.download.download = `${visit.object_id}.mp4`;
  parts.download.hidden = !visit.clip;
  [parts.video.hidden, parts.picture.hidden] = [shown !== "clip", shown === "clip"];
  if (shown === "clip") return;
  player.stop();
  const source = shown === "best" ? pictureOf(visit) : url(snapshot, { at: shown });
  if (parts.picture.getAttribute("src") !== source) [parts.picture.src, parts.missing.textContent] = [source, ""];
}

function listMoments() {
  const at = (timestamp) => formatTime(timestamp, "medium");
  const stayIn = ({ duration_s }) => (duration_s === null ? "not left yet" : `for ${formatDuration(duration_s)}`);
  return [
    { key: "best", what: visit.departed === null ? "Latest picture" : "Best picture", when: "" },
    ...(visit.clip ? [{ key: "clip", what: "Play the clip", when: "" }] : []),
    { key: visit.arrived, what: "Came into view", when: at(visit.arrived) },
    ...visit.zones.map((zone) => ({ key: zone.arrived, what: `In ${zone.name}, ${stayIn(zone)}`, when: at(zone.arrived) })),
  ];
}

function makeMoment({ key, what, when }) {
  const button = Object.assign(element("button", ""), { value: key, ariaPressed: String(key) === shown });
  button.append(element("span", what), element("span", when, "quiet"));
  return button;
}

async function refresh() {
  const latest = await get(path`api/objects/${visit.object_id}`).catch(() => null);
  if (!latest) return;
  document.dispatchEvent(new CustomEvent("visit", { detail: latest }));
  if (!dialog.open || latest.object_id !== visit.object_id) return;
  visit = latest;
  neighbours = neighbours.map((each) => (each.object_id === latest.object_id ? latest : each));
  render();
}

parts.moments.onclick = ({ target }) => {
  shown = target.closest("button")?.value ?? shown;
  if (shown === "clip") parts.picture.removeAttribute("src"); // so that it is judged anew afterwards
  render();
  if (shown === "clip") player.play(visit.object_id);
};
parts.newer.onclick = () => openNeighbour(-1);
parts.older.onclick = () => openNeighbour(1);
addEventListener("keydown", ({ key, target }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && dialog.open && !target.matches("video, input")) openNeighbour(step);
});
parts.dismiss.onclick = async () => (await setDismissed(visit.object_id, !visit.dismissed)) && refresh();
parts.picture.onerror = () => (parts.missing.textContent = "This picture is no longer kept.");
dialog.onclose = () => player.stop();
dialog.onclick = ({ target }) => target === dialog && leave(dialog);
onStatus(() => dialog.open && !status.error && refresh());

// How a camera is doing, decided once for its card, its enlarged view, its visits and the top of the page.

import { status } from "./status.js";
import { pluralise } from "./words.js";

const TITLES = {
  lost: "No connection",
  removed: "Removed",
  off: "Switched off",
  blind: "Blind",
  frozen: "Frozen",
  starting: "Starting…",
  behind: "Falling behind",
  watching: "",
};
const IN_SUMMARY = { blind: "blind", frozen: "frozen", behind: "falling behind", starting: "starting", off: "off" };

function nameState(camera) {
  if (status.error) return "lost";
  if (!camera) return "removed";
  if (camera.frozen) return "frozen";
  return camera.state === "watching" && camera.warning ? "behind" : camera.state;
}

/** `isWatching` says whether what it reports may be believed. */
export function judge(camera) {
  const state = nameState(camera);
  const warning = camera?.warning?.replace(`Camera ${camera.name}: `, "");
  const reason = { off: "Nothing is detected or recorded.", blind: camera?.problem, frozen: warning, behind: warning }[state];
  return { state, title: TITLES[state], reason: reason ?? "", isWatching: state === "watching" || state === "behind" };
}

/** What is wrong with the daemon itself. A camera's own trouble is on its picture. */
export function listProblems() {
  const { error, health } = status;
  if (error && !error.isSilent) return error.status === 401 ? [] : [`${error.message} This page keeps trying.`];
  return health?.problems.filter((problem) => !problem.startsWith("Camera ")) ?? [];
}

/** A tone, and a headline that leaves no camera out. */
export function summarise() {
  if (status.error) return ["bad", status.error.status === 401 ? "Locked" : TITLES.lost];
  if (!status.cameras.length) return ["warn", "No cameras"];
  const conditions = status.cameras.map(judge);
  const count = (state) => conditions.filter((each) => each.state === state).length;
  if (count("starting") === conditions.length) return ["warn", TITLES.starting];
  const watching = conditions.filter((each) => each.isWatching).length;
  const rest = Object.entries(IN_SUMMARY).flatMap(([state, words]) => (count(state) ? `${count(state)} ${words}` : []));
  const lead = watching ? [`Watching ${pluralise(watching, "camera")}`] : count("starting") ? [] : ["Nothing is being watched"];
  const tone = !watching && !count("starting") ? "bad" : rest.length || listProblems().length ? "warn" : "good";
  return [tone, [...lead, ...rest].join(" · ")];
}

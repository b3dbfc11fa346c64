// The two lists of visits: the latest beside the cameras, and all of them under filters that live in the address.

import { access } from "./access.js";
import { get } from "./api.js";
import { byId, partsOf, setOptions, setText } from "./dom.js";
import { onStatus, status } from "./status.js";
import { openVisit } from "./visit.js";
import { VisitList } from "./visits.js";
import { formatMoment } from "./words.js";

const RECENT_ROWS = 12;
const PAGE_ROWS = 60; // whole lines of two to six pictures
const REACH_MS = 10_000; // about as often as the size limit takes some video
const filters = byId("filters").elements;
const recentCamera = partsOf(byId("recent")).camera;
const recent = new VisitList(byId("recent"), RECENT_ROWS, openVisit);
const all = new VisitList(byId("history"), PAGE_ROWS, openVisit);

recent.describeEmpty = () => "Nothing has come by yet.";
all.describeEmpty = () => ([...filters].some((field) => field.value) ? "No visit matches." : "Nothing has come by yet.");

/** Not under a pointer. A finger gives no warning, so on a touch screen not while the rows can be seen. */
recent.mayMove = () => {
  const { list } = recent.parts;
  return matchMedia("(pointer: coarse)").matches ? list.getBoundingClientRect().top > innerHeight : !list.matches(":hover");
};

export const showRecent = () => recent.setFilter({ camera: recentCamera.value });

export function showHistory(address) {
  offerChoices(address);
  for (const name of ["after", "before"]) filters[name].value = address.get(name) ?? "";
  const toUnix = (field) => Date.parse(field.value) / 1000 || null;
  const { camera, zone, label, after, before } = filters;
  all.setFilter({ camera: camera.value, zone: zone.value, label: label.value, after: toUnix(after), before: toUnix(before) });
  showReach();
}

/** The size limit takes video first, then pictures, and each camera's apart. */
async function showReach() {
  const reach = await get("api/history").catch(() => null);
  if (!reach) return;
  const cameras = Object.entries(reach.cameras).filter(([name]) => !filters.camera.value || name === filters.camera.value);
  const since = (timestamp) => `since ${formatMoment(timestamp).replace(/^(Today|Yesterday)/, (day) => day.toLowerCase())}`;
  const describe = (what, timestamp) => (timestamp ? `${what} ${since(timestamp)}` : `no ${what}`);
  const lines = cameras.map(([name, each]) => `${name}: ${describe("pictures", each.pictures_since)} · ${describe("video", each.video_since)}`);
  setText(all.parts.reach, reach.events_since ? [`Visits are kept ${since(reach.events_since)}`, ...lines].join("\n") : "");
}

function offerChoices(address) {
  const names = status.cameras.map((camera) => camera.name);
  const chosen = (name) => (address ? (address.get(name) ?? "") : filters[name].value);
  const cameras = status.cameras.filter(({ name }) => !chosen("camera") || name === chosen("camera"));
  setOptions(recentCamera, names);
  recentCamera.hidden = names.length < 2;
  setOptions(filters.camera, names, chosen("camera"));
  setOptions(filters.zone, cameras.flatMap(({ zones }) => zones.map((zone) => zone.name)), chosen("zone"));
  setOptions(filters.label, cameras.flatMap(({ labels }) => labels), chosen("label"));
  const forgets = "Only the latest visits are kept, until tiledet restarts. Add [record] to the configuration to keep them all.";
  setText(all.parts.advice, access && !access.record ? forgets : "");
}

recentCamera.onchange = showRecent;
byId("filters").onchange = () => {
  const given = [...filters].filter((field) => field.value).map((field) => [field.name, field.value]);
  location.hash = new URLSearchParams([["view", "history"], ...given]);
};
setInterval(() => !document.hidden && byId("history").offsetParent && showReach(), REACH_MS);
onStatus(() => document.activeElement.matches("select") || offerChoices());

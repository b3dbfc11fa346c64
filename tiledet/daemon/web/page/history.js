// The two lists of visits: the latest beside the cameras, and all of them under filters.

import { get, url } from "./api.js";
import { byId, partsOf, setOptions, setText } from "./dom.js";
import { Filters, from, upTo } from "./filters.js";
import { onStatus, status } from "./status.js";
import { openVisit } from "./visit.js";
import { VisitList } from "./visits.js";
import { formatSince } from "./words.js";

const RECENT_ROWS = 12;
const PAGE_ROWS = 60; // whole lines of two to six pictures
const REACH_MS = 10_000; // about as often as the size limit takes some video
const MINUTE_MS = 60_000;
const filters = new Filters(byId("filters"), "history");
const recentCamera = partsOf(byId("recent")).camera;
const recent = new VisitList(byId("recent"), RECENT_ROWS, openVisit);
const all = new VisitList(byId("history"), PAGE_ROWS, openVisit);

recent.describeEmpty = () => "Nothing has come by yet.";
all.describeEmpty = () => {
  const { after, before } = filters.values;
  if (before && after > before) return "From is later than Until, so no visit can match.";
  return Object.values(filters.values).some(Boolean) ? "No visit matches." : "Nothing has come by yet.";
};

/** Not under a pointer. A finger gives no warning, so on a touch screen not while the rows can be seen. */
recent.mayMove = () => {
  const isOutOfSight = recent.parts.list.getBoundingClientRect().top > innerHeight;
  return matchMedia("(pointer: coarse)").matches ? isOutOfSight : !recent.root.matches(":hover");
};

export const showRecent = () => recent.setFilter({ camera: recentCamera.value });

/** Both of the minutes that the filters name are included. */
export function showHistory(address) {
  filters.read(address);
  const { after, before, ...names } = filters.values;
  const query = { ...names, after: from(Date.parse(after)) || null, before: upTo(Date.parse(before) + MINUTE_MS) || null };
  all.setFilter(query);
  all.parts.download.href = url("api/objects", { ...query, format: "csv" });
  const forgets = "Only the latest visits are kept, until tiledet restarts. Add [record] to the configuration to keep them all.";
  setText(all.parts.advice, status.access.record ? "" : forgets);
  showReach();
}

/** The size limit takes video first, then pictures, and each camera's apart. */
async function showReach() {
  const reach = await get("api/history").catch(() => null);
  if (!reach) return;
  const { camera } = filters.values;
  const cameras = Object.entries(reach.cameras).filter(([name]) => !camera || name === camera);
  const describe = (what, timestamp) => (timestamp ? `${what} ${formatSince(timestamp)}` : `no ${what}`);
  const lines = cameras.map(([name, each]) => `${name}: ${describe("pictures", each.pictures_since)} · ${describe("video", each.video_since)}`);
  setText(all.parts.reach, reach.events_since ? [`Visits are kept ${formatSince(reach.events_since)}`, ...lines].join("\n") : "");
}

recentCamera.onchange = showRecent;
setInterval(() => !document.hidden && byId("history").offsetParent && showReach(), REACH_MS);
onStatus(() => {
  if (document.activeElement === recentCamera) return;
  setOptions(recentCamera, status.cameras.map((camera) => camera.name));
  recentCamera.hidden = recentCamera.length < 3;
});

// What the daemon last said of itself. The page asks each second and holds no stream open: a browser has
// six connections to a host for all of its windows, and streams would use them up. A hidden tab asks nothing.

import { answeredAt, get, NO_ANSWER } from "./api.js";

const EVERY_MS = 1000;
const SILENT_MS = 2000; // with the wait between questions, the 3 s for which a picture is called live
const listeners = [];
let timer;
let latest = null; // the question that is to be believed

/** `error` is set while the daemon does not answer, and the rest is then what it said before. */
export const status = { cameras: [], dismissals: [], health: null, events: null, access: null, error: null };

export const onStatus = (listener) => listeners.push(listener);
export const findCamera = (name) => status.cameras.find((camera) => camera.name === name);
export const hasPicture = (camera) => Boolean(camera?.width);
/** Width and height, stretched if the camera's pixels are not square. */
export const measureTrueShape = ({ width, height, pixel_aspect }) => [width * pixel_aspect, height];

/** Ends when `status` is no older than the call. */
export async function refreshStatus() {
  clearTimeout(timer);
  let mine = (latest = fetchNews());
  const news = await mine;
  if (mine === latest) {
    if (!document.hidden) timer = setTimeout(refreshStatus, EVERY_MS);
    return tell(news);
  }
  while (mine !== latest) await (mine = latest);
}

/** Silence is told long before the question is given up. On a slow link, any other answer shows that it lives. */
async function fetchNews() {
  const askedAt = performance.now();
  const watch = setInterval(() => {
    const isSilent = performance.now() - Math.max(askedAt, answeredAt) >= SILENT_MS;
    if (isSilent && !status.error) tell({ error: Object.assign(new Error(NO_ANSWER), { isSilent }) });
  }, SILENT_MS / 8);
  try {
    return { ...(await get("page/status")), error: null };
  } catch (error) {
    return { error };
  } finally {
    clearInterval(watch);
  }
}

function tell(news) {
  Object.assign(status, news);
  for (const listener of listeners) listener();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshStatus());

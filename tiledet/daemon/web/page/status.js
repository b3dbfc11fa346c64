// What the daemon last said of itself. The page asks each second and holds no stream open: a browser has
// six connections to a host for all of its windows, and streams would use them up. A hidden tab asks nothing.

import { get } from "./api.js";

const EVERY_MS = 1000;
const listeners = [];
let timer;
let latestRequest = 0;

/** `error` is set while the daemon does not answer, and the rest is then what it said before. */
export const status = { cameras: [], health: null, events: null, error: null };

export const onStatus = (listener) => listeners.push(listener);
export const findCamera = (name) => status.cameras.find((camera) => camera.name === name);
export const hasPicture = (camera) => Boolean(camera?.width);
/** Width and height, stretched if the camera's pixels are not square. */
export const measureTrueShape = ({ width, height, pixel_aspect }) => [width * pixel_aspect, height];

export async function refreshStatus() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const news = await get("page/status").then(
    (answer) => ({ ...answer, error: null }),
    (error) => ({ error }),
  );
  if (request !== latestRequest) return;
  Object.assign(status, news);
  if (!document.hidden && status.error?.status !== 401) timer = setTimeout(refreshStatus, EVERY_MS);
  for (const listener of listeners) listener();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshStatus());

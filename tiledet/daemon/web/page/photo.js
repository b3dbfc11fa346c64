// A stored picture in an <img>. One that has expired says so, and one that the network lost is fetched again.

import { request, url } from "./api.js";
import { setText } from "./dom.js";
import { onStatus, status } from "./status.js";

const RETRY_MS = 3000;
const lost = new Set();
let retriedAt = 0;

/** `note` lies over the picture, and gets the words for a missing one. */
export function showPhoto(image, note, route, query = {}) {
  const source = url(route, query);
  if (image.getAttribute("src") === source) return;
  const settle = (state, words) => {
    image.dataset.state = state;
    setText(note, words);
  };
  image.onload = () => settle("shown", "");
  image.onerror = async () => {
    image.dataset.state = "missing";
    const refusal = await request(route, query).then(() => null, (error) => error);
    if (image.getAttribute("src") !== source) return;
    settle("missing", refusal?.status === 404 ? "This picture is no longer kept." : "Waiting for the picture…");
    if (refusal?.status !== 404) lost.add(image);
  };
  lost.delete(image);
  settle("loading", "");
  image.src = source;
}

onStatus(() => {
  if (status.error || performance.now() - retriedAt < RETRY_MS) return;
  retriedAt = performance.now();
  for (const image of lost) if (image.isConnected) image.setAttribute("src", image.getAttribute("src"));
  lost.clear();
});

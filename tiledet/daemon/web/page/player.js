// A visit's clip in a <video>. It is asked for in the camera's own codec where this browser says that it plays that.

import { path, request, url } from "./api.js";
import { onStatus, status } from "./status.js";

const CODECS = { h264: "avc1.640028", hevc: "hvc1.1.6.L120.90" };
const MOST_FAILURES = 3; // of a clip that the daemon serves: the camera's own codec, and plain H.264 twice

export class Player {
  #video;
  #say;
  #route = null;
  #failures = 0; // after the first, it is asked for as plain H.264
  #isLost = false; // the network failed it, so it goes on when the daemon answers again
  #reachedS = 0;

  /** `say` shows a sentence in place of the video, or the video again if it is empty. */
  constructor(video, say) {
    [this.#video, this.#say] = [video, say];
    video.onloadeddata = () => this.#route && say("");
    video.onerror = () => this.#recover();
    video.ontimeupdate = () => video.readyState && (this.#reachedS = video.currentTime);
    onStatus(() => this.#isLost && !status.error && this.#load());
  }

  /** Pressing again after a failure tries again. */
  play(objectId) {
    const route = path`api/objects/${objectId}/clip.mp4`;
    if (route === this.#route && !this.#video.error) return this.#start();
    [this.#route, this.#failures, this.#reachedS] = [route, 0, 0];
    this.#say("Preparing the clip…");
    this.#load();
  }

  /** It also stops the daemon's work on a clip that is not ready. */
  stop() {
    if (!this.#route) return;
    [this.#route, this.#isLost] = [null, false];
    this.#video.removeAttribute("src");
    this.#video.load();
    this.#say("");
  }

  get #query() {
    const playable = Object.keys(CODECS).filter((name) => this.#video.canPlayType(`video/mp4; codecs="${CODECS[name]}"`));
    return { copy: (!this.#failures && playable.join()) || "none" };
  }

  #load() {
    this.#isLost = false;
    this.#video.src = url(this.#route, this.#query);
    this.#video.currentTime = this.#reachedS;
    this.#start();
  }

  #start() {
    // A failure has its own event. A browser that wants a press on the video's own button must show that button.
    this.#video.play().catch(({ name }) => name === "NotAllowedError" && this.#say(""));
  }

  /** A <video> does not tell a refusal or a lost network from a codec that it cannot play. */
  async #recover() {
    const [route, { code }] = [this.#route, this.#video.error];
    const refusal = await request(route, this.#query, { headers: { Range: "bytes=0-0" } }).then(() => null, (error) => error);
    if (route !== this.#route || !this.#video.error) return;
    if (refusal?.status) return this.#say(refusal.message);
    this.#isLost = Boolean(refusal) || code === MediaError.MEDIA_ERR_NETWORK;
    if (this.#isLost) return this.#say("The connection was lost. Trying again…");
    if (++this.#failures === MOST_FAILURES) return this.#say("This browser cannot play the clip. Download it instead.");
    this.#say("Preparing the clip…");
    this.#load();
  }
}

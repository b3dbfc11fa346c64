// A visit's clip in a <video>. It is asked for in the camera's own codec where this browser says that it plays that.

import { path, request, url } from "./api.js";

const CODECS = { h264: "avc1.640028", hevc: "hvc1.1.6.L120.90" };

export class Player {
  #video;
  #say;
  #route = null;
  #isEncoded = false; // asked for as plain H.264, after the camera's own would not play

  /** `say` shows a sentence in place of the video, or the video again if it is empty. */
  constructor(video, say) {
    [this.#video, this.#say] = [video, say];
    video.onloadeddata = () => this.#route && say("");
    video.onerror = () => this.#recover();
  }

  /** Pressing again after a failure tries again. */
  play(objectId) {
    const route = path`api/objects/${objectId}/clip.mp4`;
    if (route === this.#route && !this.#video.error) return this.#start();
    [this.#route, this.#isEncoded] = [route, false];
    this.#load();
  }

  /** It also stops the daemon's work on a clip that is not ready. */
  stop() {
    if (!this.#route) return;
    this.#route = null;
    this.#video.removeAttribute("src");
    this.#video.load();
    this.#say("");
  }

  get #query() {
    const playable = Object.keys(CODECS).filter((name) => this.#video.canPlayType(`video/mp4; codecs="${CODECS[name]}"`));
    return { copy: (!this.#isEncoded && playable.join()) || "none" };
  }

  #load() {
    this.#say("Preparing the clip…");
    this.#video.src = url(this.#route, this.#query);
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
    if (route !== this.#route) return;
    if (refusal?.status) return this.#say(refusal.message);
    if (refusal || code === MediaError.MEDIA_ERR_NETWORK) return this.#say("The connection was lost. Press Play the clip again.");
    if (this.#isEncoded) return this.#say("This browser cannot play the clip. Download it instead.");
    this.#isEncoded = true;
    this.#load();
  }
}

// A camera's pictures, fetched one at a time, so that a slow link skips frames and never queues them.

import { path, request } from "./api.js";

const WIDTHS = [160, 320, 480, 640, 960, 1280, 1920, 2560, 3840]; // few, so that viewers share an encoding
const FIRST_WIDTH = 640; // about a second at 400 kbit/s
const SLOW_MS = 1200; // a picture that takes longer is stale before the next one has come
const QUICK_MS = 300; // the next width has up to three times the bytes, and must not be slow

export class Feed {
  /** The newest picture, with what was found in it. Boxes and `crop` are in fractions of the whole. */
  frame = null;
  isFromBefore = false; // the camera has been off or blind since `frame`
  isReduced = false;
  #maxWidth = FIRST_WIDTH;
  #asked = null;
  #takenAt = 0;

  constructor(camera) {
    this.camera = camera;
  }

  /** Counted from before the request, so it is never too low. Date.now() goes on while a phone sleeps. */
  get ageS() {
    return Math.abs(Date.now() - this.#takenAt) / 1000;
  }

  /** Fetch the part `crop`, about `pixels` wide. Says whether there was anything new. */
  async load(crop, pixels) {
    const wanted = WIDTHS.find((width) => width >= pixels) ?? WIDTHS.at(-1);
    const query = { width: Math.min(wanted, this.#maxWidth), crop: crop.map((side) => side.toFixed(4)).join() };
    const after = JSON.stringify(query) === this.#asked && !this.isFromBefore ? this.frame?.stamp : null;
    const askedAt = Date.now();
    let form, answeredAt;
    try {
      const response = await request(path`page/cameras/${this.camera}/frame`, { ...query, after });
      if (response.status === 204) return false;
      answeredAt = Date.now();
      form = await response.formData();
    } catch {
      if (Date.now() - askedAt > SLOW_MS) this.#maxWidth = WIDTHS[1];
      return false; // the daemon's status will say why
    }
    this.#fitLink(query.width, wanted, Date.now() - askedAt, Date.now() - answeredAt);
    const frame = { ...JSON.parse(form.get("view")), bitmap: await createImageBitmap(form.get("picture")) };
    [this.frame, this.#asked, this.#takenAt] = [frame, JSON.stringify(query), askedAt - frame.age_s * 1000];
    this.isFromBefore = false;
    return true;
  }

  #fitLink(width, wanted, totalMs, downloadMs) {
    // An answer that is late in beginning would be as late with a smaller picture.
    if (totalMs > SLOW_MS && downloadMs >= QUICK_MS) {
      const affordable = width * Math.sqrt(SLOW_MS / totalMs); // bytes grow with the width's square
      this.#maxWidth = WIDTHS.findLast((each) => each <= affordable) ?? WIDTHS[0];
    } else if (downloadMs < QUICK_MS) {
      this.#maxWidth = Math.max(this.#maxWidth, WIDTHS.find((each) => each > width) ?? width);
    }
    this.isReduced = width < wanted && this.#maxWidth <= width;
  }
}

// Which part of a picture a canvas shows. Picture points are fractions; screen points are CSS pixels.

const MAX_PIXEL_SIZE = 8; // on the screen, of one of the camera's pixels: enough to outline a speck by finger

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export class Viewport {
  zoom = 1;
  pictureSize = [16, 9];
  centre = [0.5, 0.5];

  /** `margin` keeps the picture's edges within a finger's reach. */
  constructor(canvas, margin = 0) {
    Object.assign(this, { canvas, margin });
  }

  get screenSize() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** The whole picture's size on the screen. */
  get size() {
    return this.pictureSize.map((side) => side * this.#fit * this.zoom);
  }

  /** What can be seen, as x1, y1, x2, y2. */
  get crop() {
    return [...this.toPicture([0, 0]), ...this.toPicture(this.screenSize)].map((side) => clamp(side, 0, 1));
  }

  get #fit() {
    return Math.min(...this.screenSize.map((side, i) => Math.max(1, side - 2 * this.margin) / this.pictureSize[i]));
  }

  toScreen(point) {
    const { size, screenSize } = this;
    return point.map((value, i) => (value - this.centre[i]) * size[i] + screenSize[i] / 2);
  }

  toPicture(point) {
    const { size, screenSize } = this;
    return point.map((value, i) => (value - screenSize[i] / 2) / size[i] + this.centre[i]);
  }

  /** A box as x, y, width and height on the screen. */
  toRectangle([x1, y1, x2, y2]) {
    const [width, height] = this.size;
    return [...this.toScreen([x1, y1]), (x2 - x1) * width, (y2 - y1) * height];
  }

  /** Take hold of what lies at a screen point. Gives the function that zooms from there, and brings it to `to`. */
  hold(point) {
    const [held, zoom] = [this.toPicture(point), this.zoom];
    return (factor, to) => {
      this.zoom = clamp(zoom * factor, 1, Math.max(2, MAX_PIXEL_SIZE / this.#fit));
      const { size, screenSize } = this;
      this.centreOn(held.map((value, i) => value - (to[i] - screenSize[i] / 2) / size[i]));
    };
  }

  /** The picture need only cover the place that it has when it is whole, so any point of it can stay under a pinch. */
  centreOn(point) {
    this.centre = point.map((value) => clamp(value, 0.5 / this.zoom, 1 - 0.5 / this.zoom));
  }
}

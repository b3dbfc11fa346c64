// A polygon that is being drawn, with undo. Its corners are fractions of the picture; taps are on the screen.

import { clamp } from "./viewport.js";

const SNAP_PX = 6; // from an edge of the picture, which is hard to hit exactly
// A corner or side answers taps within this share of the side's length, so a small outline can still grow.
const REACH_SHARE = 0.35;

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const turn = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
const listSides = (points) => points.map((point, index) => [point, points[(index + 1) % points.length]]);
const indexOfLeast = (values) => values.indexOf(Math.min(...values));

function distanceToSide(point, [a, b]) {
  const along = ((point[0] - a[0]) * (b[0] - a[0]) + (point[1] - a[1]) * (b[1] - a[1])) / (distance(a, b) ** 2 || 1);
  const nearest = a.map((value, i) => value + clamp(along, 0, 1) * (b[i] - value));
  return distance(point, nearest);
}

/** Whether a line from the point to the right crosses an odd number of sides. */
export function surrounds(points, [x, y]) {
  const isCrossed = ([[ax, ay], [bx, by]]) => ay > y !== by > y && x < ax + ((y - ay) / (by - ay)) * (bx - ax);
  return listSides(points).filter(isCrossed).length % 2 === 1;
}

export class Outline {
  selected = null;
  #viewport;
  #earlier = [];
  #isNew; // and so drawn corner after corner

  constructor(viewport, points = []) {
    this.#viewport = viewport;
    this.points = points;
    this.#isNew = !points.length;
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  get crossesItself() {
    const sides = listSides(this.points);
    return sides.some(([a, b]) => sides.some(([c, d]) => turn(a, b, c) * turn(a, b, d) < 0 && turn(c, d, a) * turn(c, d, b) < 0));
  }

  /** Select the corner that is there, or add one: in the side that is there, or after the last. */
  tap(point, reach) {
    const corners = this.#corners;
    const nearest = indexOfLeast(corners.map((corner) => distance(corner, point)));
    const spacing = corners.filter((_, index) => index !== nearest).map((corner) => distance(corner, corners[nearest]));
    if (spacing.length && distance(corners[nearest], point) <= Math.min(reach, REACH_SHARE * Math.min(...spacing))) {
      this.selected = nearest;
      return;
    }
    const side = this.#findSide(point, reach) ?? (this.#isNew ? corners.length - 1 : this.#findShortestDetour(point));
    this.#set(this.points.toSpliced(side + 1, 0, this.#place(point)), side + 1);
  }

  /** Take hold of the corner that is there, or of a new one in the side, and give the function that moves it. */
  grab(point, reach) {
    const distances = this.#corners.map((corner) => distance(corner, point));
    const side = this.#findSide(point, reach / 2);
    if (Math.min(...distances) <= reach) this.#set(this.points, indexOfLeast(distances));
    else if (side !== null) this.#set(this.points.toSpliced(side + 1, 0, this.#place(point)), side + 1);
    else return null;
    const held = this.selected;
    return (to) => (this.points = this.points.toSpliced(held, 1, this.#place(to)));
  }

  removeSelected() {
    if (this.selected !== null) this.#set(this.points.toSpliced(this.selected, 1), null);
  }

  clear() {
    this.#set([], null);
    this.#isNew = true;
  }

  undo() {
    if (this.canUndo) [this.points, this.#isNew, this.selected] = [...this.#earlier.pop(), null];
  }

  get #corners() {
    return this.points.map((point) => this.#viewport.toScreen(point));
  }

  #set(points, selected) {
    this.#earlier.push([this.points, this.#isNew]);
    Object.assign(this, { points, selected });
  }

  #place(point) {
    const { size } = this.#viewport;
    return this.#viewport.toPicture(point).map((value, i) => {
      const snap = SNAP_PX / size[i];
      return value < snap ? 0 : value > 1 - snap ? 1 : +value.toFixed(4);
    });
  }

  #findSide(point, reach) {
    if (this.points.length < 3) return null;
    const sides = listSides(this.#corners);
    const nearest = indexOfLeast(sides.map((side) => distanceToSide(point, side)));
    const isNear = distanceToSide(point, sides[nearest]) <= Math.min(reach, REACH_SHARE * distance(...sides[nearest]));
    return isNear ? nearest : null;
  }

  #findShortestDetour(point) {
    return indexOfLeast(listSides(this.#corners).map(([a, b]) => distance(a, point) + distance(point, b) - distance(a, b)));
  }
}

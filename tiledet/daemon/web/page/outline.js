// A polygon or a line that is being drawn, with undo. Its points are fractions of the picture; taps are on the screen.

import { clamp, distance } from "./viewport.js";

const SNAP_PX = 6; // from an edge of the picture, which is hard to hit exactly
// A corner or side answers taps within this share of the side's length, so a small outline can still grow.
const REACH_SHARE = 0.35;
const SAME_PX = 3; // a tap this near to a point never makes another
const SHORTEST_LINE = 0.001; // of the picture, as the daemon has it

const turn = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
const listSides = (points) => points.map((point, index) => [point, points[(index + 1) % points.length]]);
const indexOfLeast = (values) => values.indexOf(Math.min(...values));

function distanceToSide(point, [a, b]) {
  const along = ((point[0] - a[0]) * (b[0] - a[0]) + (point[1] - a[1]) * (b[1] - a[1])) / (distance(a, b) ** 2 || 1);
  const nearest = a.map((value, i) => value + clamp(along, 0, 1) * (b[i] - value));
  return distance(point, nearest);
}

/** What polygons and lines share. */
class Drawing {
  selected = null;
  #earlier = [];

  constructor(viewport, points = []) {
    Object.assign(this, { viewport, points, isNew: !points.length }); // a new one is drawn point after point
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  get corners() {
    return this.points.map((point) => this.viewport.toScreen(point));
  }

  clear() {
    this.set([], null);
    this.isNew = true;
  }

  undo() {
    if (this.canUndo) [this.points, this.isNew, this.selected] = [...this.#earlier.pop(), null];
  }

  removeSelected() {
    if (this.selected !== null) this.set(this.points.toSpliced(this.selected, 1), null);
  }

  /** Move the selected point by these pixels, and give its new place. */
  nudge(offset) {
    if (this.selected === null) return null;
    const { size } = this.viewport;
    const moved = this.points[this.selected].map((value, i) => +clamp(value + offset[i] / size[i], 0, 1).toFixed(4));
    this.set(this.points.toSpliced(this.selected, 1, moved), this.selected);
    return moved;
  }

  set(points, selected) {
    this.#earlier.push([this.points, this.isNew]);
    Object.assign(this, { points, selected });
  }

  place(point) {
    const { size } = this.viewport;
    return this.viewport.toPicture(point).map((value, i) => {
      const snap = SNAP_PX / size[i];
      return value < snap ? 0 : value > 1 - snap ? 1 : +value.toFixed(4);
    });
  }

  /** Gives the function that drags the selected point. That keeps its distance, and so stays clear of the finger. */
  dragFrom(point) {
    const [held, corner] = [this.selected, this.corners[this.selected]];
    return (to) => (this.points = this.points.toSpliced(held, 1, this.place(to.map((value, i) => value + corner[i] - point[i]))));
  }
}

export class Outline extends Drawing {
  hint = "Drag a corner to move it. Tap a side to add one.";

  get isComplete() {
    return this.points.length >= 3;
  }

  get problem() {
    const [sides, [first, second]] = [listSides(this.points), this.points];
    const cross = ([a, b], [c, d]) => turn(a, b, c) * turn(a, b, d) < 0 && turn(c, d, a) * turn(c, d, b) < 0;
    if (!this.isComplete) return "It needs three corners or more. Tap the picture to add them.";
    if (this.points.every((point) => !turn(first, second, point))) return "The corners lie in a line. Move one of them aside.";
    return sides.some((one) => sides.some((other) => cross(one, other))) ? "The outline crosses itself. Move or remove a corner." : null;
  }

  /** Whether a line from the point to the right crosses an odd number of sides. */
  isAt([x, y]) {
    const isCrossed = ([[ax, ay], [bx, by]]) => ay > y !== by > y && x < ax + ((y - ay) / (by - ay)) * (bx - ax);
    return listSides(this.corners).filter(isCrossed).length % 2 === 1;
  }

  /** Select the corner that is there, or add one: in the side that is there, or after the last. */
  tap(point, reach) {
    const { corners } = this;
    const nearest = indexOfLeast(corners.map((corner) => distance(corner, point)));
    const spacing = corners.filter((_, index) => index !== nearest).map((corner) => distance(corner, corners[nearest]));
    const near = spacing.length ? Math.min(reach, REACH_SHARE * Math.min(...spacing)) : SAME_PX;
    if (corners.length && distance(corners[nearest], point) <= near) {
      this.selected = nearest;
      return;
    }
    const side = this.#findSide(point, reach) ?? (this.isNew ? corners.length - 1 : this.#findShortestDetour(point));
    this.set(this.points.toSpliced(side + 1, 0, this.place(point)), side + 1);
  }

  /** Take hold of the corner that is there, or of a new one in the side, and give the function that moves it. */
  grab(point, reach) {
    const distances = this.corners.map((corner) => distance(corner, point));
    const side = this.#findSide(point, reach / 2);
    if (Math.min(...distances) <= reach) this.set(this.points, indexOfLeast(distances));
    else if (side !== null) this.set(this.points.toSpliced(side + 1, 0, this.place(point)), side + 1);
    else return null;
    return this.dragFrom(point);
  }

  #findSide(point, reach) {
    if (!this.isComplete) return null;
    const sides = listSides(this.corners);
    const nearest = indexOfLeast(sides.map((side) => distanceToSide(point, side)));
    const isNear = distanceToSide(point, sides[nearest]) <= Math.min(reach, REACH_SHARE * distance(...sides[nearest]));
    return isNear ? nearest : null;
  }

  #findShortestDetour(point) {
    return indexOfLeast(listSides(this.corners).map(([a, b]) => distance(a, point) + distance(point, b) - distance(a, b)));
  }
}

export class Segment extends Drawing {
  hint = "Drag an end to move it. Left and right are for one who walks the way of the arrow.";

  get isComplete() {
    return this.points.length === 2;
  }

  get problem() {
    if (!this.isComplete) return "It needs two ends. Tap the picture on either side of the way.";
    return distance(...this.points) < SHORTEST_LINE ? "Its ends are in one place. Move one of them." : null;
  }

  isAt(point, reach) {
    return distanceToSide(point, this.corners) <= reach;
  }

  /** Select the end that is there, or add one, or bring the nearer one there. */
  tap(point, reach) {
    const distances = this.corners.map((corner) => distance(corner, point));
    const index = this.isComplete ? indexOfLeast(distances) : distances.length;
    if (Math.min(...distances) <= reach) this.selected = indexOfLeast(distances);
    else this.set(this.points.toSpliced(index, 1, this.place(point)), index);
  }

  /** Take hold of the end that is there. Where there is nothing to pan, a drag draws a new line. */
  grab(point, reach) {
    const distances = this.corners.map((corner) => distance(corner, point));
    if (Math.min(...distances) <= reach) this.set(this.points, indexOfLeast(distances));
    else if (!distances.length && this.viewport.zoom === 1) this.set([this.place(point), this.place(point)], 1);
    else return null;
    return this.dragFrom(point);
  }

  reverse() {
    this.set(this.points.toReversed(), null);
  }
}

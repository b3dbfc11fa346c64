// The keyboard on an enlarged picture. The arrows move a cursor, and the view follows it as far as it can.

import { clamp } from "./viewport.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOMS = { "+": 2, "=": 2, "-": 1 / 2, 0: 0 };
const STEP_PX = 20; // a held key crosses a screen in two seconds. Zooming in makes the steps finer
const NUDGE_PX = 4; // of a point that is being adjusted
const REACH_PX = 15; // so that no point lies between the steps

/** Says whether the key was one of these. `tap(point, reach)` is what a finger's tap would call. */
export function pressKey({ key, target, shiftKey, ctrlKey, metaKey, altKey }, picture, tap) {
  const { viewport, parts } = picture;
  const isTap = (key === "Enter" || key === " ") && target === parts.canvas;
  if (ctrlKey || metaKey || altKey || !(isTap || key in ARROWS || key in ZOOMS)) return false;
  if (key in ZOOMS) {
    picture.zoom(ZOOMS[key]);
    return true;
  }
  const cursor = picture.cursor ?? viewport.centre;
  if (isTap && picture.cursor) tap(viewport.toScreen(cursor), REACH_PX);
  if (isTap) {
    picture.pointAt(cursor);
    return true;
  }
  const nudged = shiftKey && picture.editor?.nudge(ARROWS[key].map((way) => way * NUDGE_PX));
  picture.pointAt(nudged || cursor.map((value, i) => clamp(value + (ARROWS[key][i] * STEP_PX) / viewport.size[i], 0, 1)));
  parts.canvas.focus();
  return true;
}

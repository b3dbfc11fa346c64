// Mouse and fingers on a canvas: the wheel and a pinch zoom, a drag pans unless it takes hold of something.

import { distance } from "./viewport.js";

const TAP_SLACK_PX = { mouse: 3, touch: 8 }; // a press that moves less is a tap
const REACH_PX = { mouse: 10, touch: 22 };
const WHEEL_DOUBLES_PX = 300;
const LINE_PX = 30; // for browsers whose wheel counts lines

const middle = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

/**
 * `hold(point)` gives a function of a zoom factor and of where that point is to be, both since it was taken hold of.
 * `tap(point, reach)` is a press that stayed in place. `grab(point, reach)` may give a function, which then gets
 * each point of the drag.
 */
export function listenToGestures(canvas, { hold, tap, grab }) {
  const pointers = new Map();
  let press = null; // while it may still be a tap
  let follow = null; // what the fingers that are down now do
  const locate = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const measure = ([first, second = first] = pointers.values()) => [distance(first, second) || 1, middle(first, second)];

  /** From where the fingers began, since adding up their moves one by one would let the point slip. */
  function holdView() {
    const [apart, point] = measure();
    const move = hold(point);
    return () => move(measure()[0] / apart, measure()[1]);
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, locate(event));
    const kind = event.pointerType === "mouse" ? "mouse" : "touch";
    press = pointers.size === 1 ? { point: locate(event), slack: TAP_SLACK_PX[kind], reach: REACH_PX[kind] } : null;
    follow = holdView();
  };

  canvas.onpointermove = (event) => {
    const to = locate(event);
    if (!pointers.has(event.pointerId) || (press && distance(press.point, to) < press.slack)) return;
    if (press) [follow, press] = [grab(press.point, press.reach) ?? follow, null];
    pointers.set(event.pointerId, to);
    follow(to);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (press && event.type === "pointerup") tap(press.point, press.reach);
    [press, follow] = [null, pointers.size ? holdView() : null];
  };

  // Or the browser would follow a tap with a click, on whatever the tap has opened.
  canvas.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());

  canvas.onwheel = (event) => {
    event.preventDefault();
    hold(locate(event))(2 ** ((-event.deltaY * (event.deltaMode ? LINE_PX : 1)) / WHEEL_DOUBLES_PX), locate(event));
  };
}

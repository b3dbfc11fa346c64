// Mouse and fingers on a canvas: the wheel and a pinch zoom, a drag pans unless it takes hold of something.

const TAP_SLACK_PX = { mouse: 3, touch: 8 }; // a press that moves less is a tap
const REACH_PX = { mouse: 10, touch: 22 };
const WHEEL_DOUBLES_PX = 300;
const LINE_PX = 30; // for browsers whose wheel counts lines

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const middle = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

/**
 * `move(factor, from, to)` zooms and pans, and `tap(point, reach)` is a press that stayed in place.
 * `grab(point, reach)` may give a function, which then gets each point of the drag.
 */
export function listenToGestures(canvas, { move, tap, grab }) {
  const pointers = new Map();
  let press = null; // while it may still be a tap
  let drag = null;
  const locate = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, locate(event));
    const kind = event.pointerType === "mouse" ? "mouse" : "touch";
    press = pointers.size === 1 ? { point: locate(event), slack: TAP_SLACK_PX[kind], reach: REACH_PX[kind] } : null;
    drag = null;
  };

  canvas.onpointermove = (event) => {
    const [from, to] = [pointers.get(event.pointerId), locate(event)];
    if (!from || (press && distance(press.point, to) < press.slack)) return;
    if (press) [drag, press] = [grab(press.point, press.reach), null];
    const other = [...pointers.values()].find((point) => point !== from);
    pointers.set(event.pointerId, to);
    if (drag) drag(to);
    else if (other) move(distance(to, other) / (distance(from, other) || 1), middle(from, other), middle(to, other));
    else move(1, from, to);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (press && event.type === "pointerup") tap(press.point, press.reach);
    press = drag = null;
  };

  canvas.onwheel = (event) => {
    event.preventDefault();
    move(2 ** ((-event.deltaY * (event.deltaMode ? LINE_PX : 1)) / WHEEL_DOUBLES_PX), locate(event));
  };
}

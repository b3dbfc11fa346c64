// A second tap does no harm. The first may have put anything under the finger, so the second is dropped for the
// whole page, unless both fall on one control that is made to be pressed again: a field, or one with `data-repeats`.

const SECOND_TAP_MS = 500; // the longest that systems allow between the halves of a double click
const SECOND_TAP_PX = 24; // a finger lands this far from where it did before

let last = null; // where and when the last press ended
let isSecond = false;

const findRepeating = ({ target }) => target.closest("[data-repeats], label, input, select, textarea, video");

/** The last tap has opened something on a control that repeats, so its second half is dropped after all. */
export function spendTap() {
  if (last) last.control = null;
}

/** Show at once that a button or a form is at work. It takes no press until `action` has ended. */
export async function whileBusy(control, action) {
  control?.setAttribute("aria-busy", "true");
  try {
    return await action();
  } finally {
    control?.removeAttribute("aria-busy");
  }
}

function drop(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function onPointerDown(event) {
  const { timeStamp, x, y } = event;
  const isNear = last && timeStamp - last.timeStamp < SECOND_TAP_MS && Math.hypot(x - last.x, y - last.y) < SECOND_TAP_PX;
  isSecond = isNear && !(last.control && last.control === findRepeating(event));
  if (isSecond) event.stopPropagation();
}

function onPointerUp(event) {
  last = { timeStamp: event.timeStamp, x: event.x, y: event.y, control: isSecond ? null : findRepeating(event) };
}

function onClick(event) {
  const isByPointer = event.detail > 0;
  if ((isSecond && isByPointer) || event.target.closest("[aria-busy=true]")) drop(event);
}

/** A key that is held down presses again and again. */
function onKeyDown(event) {
  if (event.key === "Enter" && event.repeat) drop(event);
}

addEventListener("pointerdown", onPointerDown, true);
addEventListener("pointerup", onPointerUp, true);
addEventListener("click", onClick, true);
addEventListener("keydown", onKeyDown, true);

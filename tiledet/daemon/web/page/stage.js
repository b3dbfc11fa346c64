// A camera in the whole window, with zoom down to its own pixels, and the editor beside it.

import { byId, partsOf } from "./dom.js";
import { Editor } from "./editor.js";
import { listenToGestures } from "./gestures.js";
import { Picture } from "./picture.js";
import { openVisitById } from "./visit.js";

const MARGIN_PX = 12;
const ZOOM_STEP = 2;
const dialog = byId("stage");
const parts = partsOf(dialog);
let picture = null;

export const isStageOpen = () => dialog.open;

export function openStage(name, withEditor) {
  picture = new Picture(name, MARGIN_PX);
  picture.onUpdate = () => picture.editor?.update();
  parts.title.textContent = name;
  parts.board.prepend(picture.node);
  listenToGestures(picture.parts.canvas, {
    move: (...how) => picture.move(...how),
    tap: (...where) => (picture.editor ? picture.editor.tap(...where) : openObject(...where)),
    grab: (...where) => picture.editor?.grab(...where),
  });
  showEditor(withEditor);
  dialog.showModal();
}

function openObject(point, reach) {
  const id = picture.findObject(point, reach);
  if (id) openVisitById(id);
}

function showEditor(isShown) {
  picture.editor = isShown ? new Editor(picture) : null;
  byId("editor").hidden = !isShown;
  parts.edit.ariaPressed = isShown;
  parts.help.textContent = isShown ? "Zones and masks" : "Tap a box to open its visit";
  picture.paint();
}

const mayLeave = async () => !picture.editor || picture.editor.finish();

parts.edit.onclick = async () => (await mayLeave()) && showEditor(!picture.editor);
parts.done.onclick = async () => (await mayLeave()) && dialog.close();
parts.zoomIn.onclick = () => picture.move(ZOOM_STEP);
parts.zoomOut.onclick = () => picture.move(1 / ZOOM_STEP);
parts.fullScreen.hidden = !document.fullscreenEnabled;
parts.fullScreen.onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : dialog.firstElementChild.requestFullscreen();

dialog.oncancel = (event) => {
  event.preventDefault();
  parts.done.click();
};

dialog.onclose = () => {
  // A browser lets a page refuse Esc or Back only once in a row.
  if (picture.editor?.isChanged) return dialog.showModal();
  if (document.fullscreenElement) document.exitFullscreen();
  picture.close();
  picture = null;
};

dialog.onkeydown = (event) => {
  if (event.key !== "Escape") return picture.editor?.press(event);
  event.preventDefault();
  parts.done.click();
};

addEventListener("beforeunload", (event) => picture?.editor?.isChanged && !document.body.hidden && event.preventDefault());

// A camera in the whole window, with zoom down to its own pixels, and the editor beside it.

import { ask, leave } from "./dialogs.js";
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
  const opened = picture;
  ask(dialog, mayLeave).then(() => {
    if (document.fullscreenElement) document.exitFullscreen();
    opened.close();
    if (picture === opened) picture = null;
  });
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
parts.done.onclick = () => leave(dialog);
parts.zoomIn.onclick = () => picture.move(ZOOM_STEP);
parts.zoomOut.onclick = () => picture.move(1 / ZOOM_STEP);
parts.fullScreen.hidden = !document.fullscreenEnabled;
parts.fullScreen.onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : dialog.firstElementChild.requestFullscreen();

dialog.onkeydown = (event) => picture.editor?.press(event);

addEventListener("beforeunload", (event) => picture?.editor?.isChanged && !document.body.hidden && event.preventDefault());

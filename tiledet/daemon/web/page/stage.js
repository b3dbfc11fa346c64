// A camera in the whole window, with zoom down to its own pixels, and the editor beside it.

import { listProblems } from "./condition.js";
import { ask } from "./dialogs.js";
import { byId, partsOf } from "./dom.js";
import { Editor } from "./editor.js";
import { listenToGestures } from "./gestures.js";
import { pressKey } from "./keys.js";
import { Picture } from "./picture.js";
import { openVisitById } from "./visit.js";

const MARGIN_PX = 12;
const ZOOM_STEP = 2;
const KEYS_HELP = "Arrows move, + and − zoom, Enter taps, and Shift with an arrow moves the chosen point";
const dialog = byId("stage");
const parts = partsOf(dialog);
let picture = null;

export const isStageOpen = () => dialog.open;

export async function openStage(name, withEditor) {
  const opened = (picture = new Picture(name, MARGIN_PX));
  picture.onUpdate = () => opened.editor?.update();
  picture.listProblems = listProblems; // the page's own list of them is covered
  Object.assign(picture.parts.canvas, { tabIndex: 0, role: "application", ariaDescription: KEYS_HELP });
  parts.title.textContent = name;
  parts.board.prepend(picture.node);
  listenToGestures(picture.parts.canvas, {
    hold: (point) => opened.hold(point),
    tap,
    grab: (...where) => opened.editor?.grab(...where),
  });
  showEditor(withEditor);
  await ask(dialog, mayLeave);
  if (document.fullscreenElement) document.exitFullscreen();
  opened.close();
  if (picture === opened) picture = null;
}

function tap(point, reach) {
  if (picture.editor) return picture.editor.tap(point, reach);
  const id = picture.findObject(point, reach);
  if (id) openVisitById(id);
}

function showEditor(isShown) {
  picture.editor = isShown ? new Editor(picture) : null;
  byId("editor").hidden = !isShown;
  parts.edit.ariaPressed = isShown;
  parts.help.textContent = isShown ? "Zones, lines and masks" : "Tap a box to open its visit";
  picture.paint();
}

const mayLeave = async () => !picture.editor || picture.editor.finish();

parts.edit.onclick = async () => (await mayLeave()) && showEditor(!picture.editor);
parts.zoomIn.onclick = () => picture.zoom(ZOOM_STEP);
parts.zoomOut.onclick = () => picture.zoom(1 / ZOOM_STEP);
parts.fullScreen.hidden = !document.fullscreenEnabled;
parts.fullScreen.onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : dialog.firstElementChild.requestFullscreen();

dialog.onkeydown = (event) => {
  if (event.target.matches("input:not([type=checkbox])")) return;
  picture.editor?.press(event);
  if (!pressKey(event, picture, tap)) return;
  event.preventDefault();
  parts.help.textContent = KEYS_HELP;
};

addEventListener("beforeunload", (event) => picture?.editor?.isChanged && !document.body.hidden && event.preventDefault());

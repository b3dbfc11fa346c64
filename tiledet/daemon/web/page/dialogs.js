// Back closes what is open. Each open dialog has an entry in the browser's history, whose state is its depth.

import { moveToast } from "./dom.js";

const TRAVERSAL_MS = 5000; // a browser says nothing if the entries to go back over have been dropped

let layers = []; // the topmost last
let traversal = null; // while the page itself is going back, over the entries of dialogs that have closed

const readDepth = () => history.state?.depth ?? 0;

/**
 * Show a dialog until it closes, and give its return value. Back, Esc and a button with an empty `data-answer`
 * close it only if `mayClose` agrees, which may itself ask. `dialog.close(value)` always does.
 */
export function ask(dialog, mayClose = () => true) {
  settle();
  dialog.returnValue = "";
  dialog.setAttribute("closedby", "none"); // so Android's Back comes by way of the history too
  dialog.showModal();
  return new Promise((resolve) => {
    layers.push({ dialog, mayClose, resolve });
    settle();
  });
}

export const isAnyDialogOpen = () => layers.length > 0;

/** Close it as the user would. Says whether it has closed. */
export async function leave(dialog) {
  const layer = layers.find((each) => each.dialog === dialog);
  if (layer && !layer.isLeaving) {
    layer.isLeaving = true;
    if (await layer.mayClose()) dialog.close();
    layer.isLeaving = false;
  }
  settle();
  return !dialog.open;
}

/** Make the layers and the history agree with the dialogs that are open. */
function settle() {
  for (const { dialog, resolve } of layers) if (!dialog.open) resolve(dialog.returnValue);
  layers = layers.filter(({ dialog }) => dialog.open);
  moveToast(layers.at(-1)?.dialog.firstElementChild ?? document.body);
  if (traversal) return;
  for (let depth = readDepth(); depth < layers.length; depth++) history.pushState({ depth: depth + 1 }, "");
  if (readDepth() === layers.length) return;
  const giveUp = () => {
    history.replaceState({ depth: layers.length }, "");
    endTraversal();
  };
  traversal = { timer: setTimeout(giveUp, TRAVERSAL_MS), link: null };
  history.go(layers.length - readDepth());
}

function endTraversal() {
  const { timer, link } = traversal;
  clearTimeout(timer);
  traversal = null;
  settle();
  link?.click();
}

addEventListener("popstate", async () => {
  if (traversal) return endTraversal();
  for (const { dialog } of layers.slice(readDepth()).reverse()) if (!(await leave(dialog))) break;
  settle();
});

addEventListener("click", (event) => {
  const button = event.target.closest("dialog [data-answer]");
  if (button?.dataset.answer) button.closest("dialog").close(button.dataset.answer);
  else if (button) leave(button.closest("dialog"));

  const link = event.target.closest("a[href^='#']");
  if (!link || !traversal) return;
  event.preventDefault(); // or the traversal would undo it
  traversal.link = link;
});

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !layers.length) return;
  event.preventDefault();
  if (!event.repeat) leave(layers.at(-1).dialog);
});

/** For browsers without `closedby`, which let a page refuse only once in a row. */
function onCancel(event) {
  const layer = layers.find(({ dialog }) => dialog === event.target);
  if (!layer) return;
  event.preventDefault();
  if (event.cancelable) leave(layer.dialog);
  else layer.isForced = true;
}

function onClose({ target }) {
  const layer = layers.find(({ dialog, isForced }) => dialog === target && isForced);
  if (!layer) return settle();
  layer.isForced = false;
  target.showModal();
  leave(target);
}

addEventListener("cancel", onCancel, true);
addEventListener("close", onClose, true);
history.scrollRestoration = "manual";
settle(); // a reload keeps the entries, but not the dialogs

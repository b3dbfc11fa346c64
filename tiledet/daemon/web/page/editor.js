// The panel that lists a camera's zones, lines and masks, and edits one of them at a time.

import { change, signInToChange } from "./access.js";
import { path, send, unlessGone, url } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, element, fromTemplate, hideToast, makeChoice, partsOf, setChildren, setText, toast } from "./dom.js";
import { Outline, Segment } from "./outline.js";
import { spendTap } from "./presses.js";
import { capitalise } from "./words.js";

/** In the order in which they are drawn, so the last lie on top. */
const KINDS = {
  zones: { noun: "zone", Drawing: Outline, hint: "Tap each corner. An object is in the zone while the dot at its feet is." },
  masks: { noun: "mask", Drawing: Outline, hint: "Tap each corner. The mask hides what stands on it, or lies mostly under it." },
  lines: { noun: "line", Drawing: Segment, hint: "Tap both ends. An object is counted when the dot at its feet crosses the line." },
};
const ORIGINS = { config: "From the configuration", page: "Drawn here", edited: "From the configuration, changed here" };
const ADVICE = "A zone has events and counts of its own. A line counts what crosses it, each way. A mask hides a part of the picture.";
const parts = partsOf(byId("editor"));

export class Editor {
  #picture;
  #draft = null; // { kind, shape: as it is saved or null, outline, before: the form as it was opened, isTried }
  #deleted = []; // [kind, shape], which can be restored for as long as the editor is open
  #sending = null;

  constructor(picture) {
    this.#picture = picture;
    const onClick = (name, action) => (parts[name].onclick = () => this.#apply(action));
    onClick("undo", () => this.#draft.outline.undo());
    onClick("removeCorner", () => this.#draft.outline.removeSelected());
    onClick("reverse", () => this.#draft.outline.reverse());
    onClick("redraw", () => this.#draft.outline.clear());
    parts.cancel.onclick = () => this.finish();
    parts.addZone.onclick = () => this.#open("zones", null);
    parts.addLine.onclick = () => this.#open("lines", null);
    parts.addMask.onclick = () => this.#open("masks", null);
    parts.shapes.onclick = parts.deleted.onclick = ({ target, currentTarget }) => {
      const { kind, name } = target.closest("button")?.dataset ?? {};
      if (kind && currentTarget === parts.shapes) this.#open(kind, this.#find(kind, name));
      else if (kind) this.#restore(kind, name, target.closest("button"));
    };
    parts.remove.onclick = () => this.#remove();
    parts.form.oninput = () => this.update();
    parts.form.onsubmit = (event) => {
      event.preventDefault();
      this.#save();
    };
    parts.export.href = url(path`api/cameras/${picture.feed.camera}/shapes.toml`);
    this.update();
  }

  get isChanged() {
    return Boolean(this.#draft) && JSON.stringify(this.#read()) !== this.#draft.before;
  }

  isEditing(kind, name) {
    return this.#draft?.kind === kind && this.#draft.shape?.name === name;
  }

  paint(overlay) {
    if (this.#draft) overlay.drawDraft(this.#draft.outline, this.#draft.kind);
  }

  tap(point, reach) {
    if (this.#draft) return this.#apply(() => this.#draft.outline.tap(point, reach));
    const isHit = ([kind, { points }]) => new KINDS[kind].Drawing(this.#picture.viewport, points).isAt(point, reach);
    const hit = this.#listShapes().findLast(isHit);
    if (!hit) return;
    spendTap();
    this.#open(...hit);
  }

  grab(point, reach) {
    const moveCorner = this.#draft?.outline.grab(point, reach);
    return moveCorner && ((to) => this.#apply(() => moveCorner(to)));
  }

  /** Move the chosen point by these pixels, and give its new place. */
  nudge(offset) {
    return this.#draft && this.#apply(() => this.#draft.outline.nudge(offset));
  }

  press({ key, ctrlKey, metaKey }) {
    if (!this.#draft) return;
    if (key === "z" && (ctrlKey || metaKey)) parts.undo.click();
    if (key === "Delete" || key === "Backspace") parts.removeCorner.click();
  }

  /** Put the form away, and say whether it went. A drawing is never thrown away unasked. */
  async finish() {
    await this.#sending;
    const answer = this.isChanged ? await ask(byId("unsaved")) : "discard";
    if (answer === "save") return this.#save();
    if (answer === "discard") this.#closeForm();
    return answer === "discard";
  }

  update() {
    parts.list.hidden = Boolean(this.#draft);
    parts.form.hidden = !this.#draft;
    if (!this.#draft) return this.#showList();
    const { kind, outline, isTried } = this.#draft;
    const problem = (outline.isComplete || isTried) && this.#findProblem();
    setText(parts.hint, problem || (outline.isComplete ? outline.hint : KINDS[kind].hint));
    parts.hint.classList.toggle("wrong", Boolean(problem));
    parts.undo.disabled = !outline.canUndo;
    parts.removeCorner.disabled = outline.selected === null;
    parts.reverse.disabled = !outline.isComplete;
    parts.redraw.disabled = !outline.points.length;
  }

  #apply(action) {
    const outcome = action();
    this.update();
    this.#picture.paint();
    return outcome;
  }

  #closeForm() {
    if (!this.#draft) return;
    this.#apply(() => (this.#draft = null));
    parts.list.focus();
  }

  #find(kind, name) {
    return this.#picture.camera?.[kind].find((shape) => shape.name === name);
  }

  #listShapes() {
    return Object.keys(KINDS).flatMap((kind) => (this.#picture.camera?.[kind] ?? []).map((shape) => [kind, shape]));
  }

  #showList() {
    const rows = this.#listShapes().map(([kind, shape]) => makeRow(kind, shape, ORIGINS[shape.origin]));
    const deleted = this.#deleted.filter(([kind, { name }]) => !this.#find(kind, name));
    setChildren(parts.shapes, rows.length ? rows : [element("li", ADVICE, "quiet")]);
    if (!parts.deleted.querySelector("[aria-busy]")) setChildren(parts.deleted, deleted.map((each) => makeRow(...each, "Deleted. Tap to restore it")));
    parts.export.hidden = !rows.length;
    parts.addZone.disabled = parts.addLine.disabled = parts.addMask.disabled = !this.#picture.feed.frame;
  }

  async #open(kind, shape) {
    if (!(await signInToChange()) || !this.#picture.camera) return;
    const { noun, Drawing } = KINDS[kind];
    let number = 1;
    while (this.#find(kind, `${noun} ${number}`)) number += 1;
    parts.name.value = shape?.name ?? `${noun} ${number}`;
    parts.after.value = shape?.after_s || "";
    const chosen = shape?.classes ?? [];
    const labels = kind === "masks" ? [] : [...new Set([...chosen, ...this.#picture.camera.labels])];
    parts.classes.replaceChildren(...labels.map((label) => makeChoice(label, { value: label, checked: chosen.includes(label) })));
    parts.classes.parentNode.hidden = labels.length < 2;
    parts.after.parentNode.hidden = kind !== "zones";
    parts.remove.hidden = !shape;
    [parts.reverse.hidden, parts.removeCorner.hidden] = [kind !== "lines", kind === "lines"];
    hideToast(); // it lies over the picture
    this.#apply(() => {
      this.#draft = { kind, shape, outline: new Drawing(this.#picture.viewport, shape?.points) };
      this.#draft.before = JSON.stringify(this.#read());
    });
    byId("editor").scrollTop = 0;
    this.#picture.parts.canvas.focus();
  }

  #read() {
    const classes = [...parts.classes.querySelectorAll(":checked")].map((box) => box.value);
    const [name, { points }] = [parts.name.value.trim(), this.#draft.outline];
    return { name, points, classes: classes.length ? classes : null, after_s: parts.after.valueAsNumber || null };
  }

  #findProblem() {
    const { kind, shape, outline } = this.#draft;
    const { name } = this.#read();
    if (outline.problem) return outline.problem;
    if (/^[. ]*$/.test(name)) return "Give it a name.";
    if (!parts.after.validity.valid) return "The wait is a number of seconds, 0 or more.";
    return name !== shape?.name && this.#find(kind, name) ? `Another ${KINDS[kind].noun} has that name.` : null;
  }

  #locate(kind, name) {
    return path`api/cameras/${this.#picture.feed.camera}/${kind}/${name}`;
  }

  #put(kind, { name, points, classes, after_s }, from = null) {
    return send("PUT", this.#locate(kind, name), { points, classes: classes ?? undefined, after_s: after_s ?? undefined }, { from });
  }

  /** Make the change with the form held, and then put the form away. */
  #send(action, words, undo = null) {
    this.#sending = change(action, parts.form).then((isDone) => {
      if (isDone) this.#closeForm();
      if (isDone) toast(words, undo);
      return isDone;
    });
    return this.#sending;
  }

  #save() {
    const { kind, shape } = this.#draft;
    const edited = this.#read();
    this.#apply(() => (this.#draft.isTried = true));
    if (this.#findProblem()) return false;
    const from = shape && shape.name !== edited.name && this.#find(kind, shape.name) ? shape.name : null;
    return this.#send(() => this.#put(kind, edited, from), `Saved ${edited.name}. It is in force now.`);
  }

  #remove() {
    const { kind, shape } = this.#draft;
    this.#deleted = [[kind, shape], ...this.#deleted.filter(([other, { name }]) => other !== kind || name !== shape.name)];
    const action = () => send("DELETE", this.#locate(kind, shape.name)).catch(unlessGone);
    this.#send(action, `Deleted ${shape.name}.`, () => this.#restore(kind, shape.name));
  }

  async #restore(kind, name, button = null) {
    const [, shape] = this.#deleted.find(([other, each]) => other === kind && each.name === name);
    if (this.#find(kind, name) || !(await change(() => this.#put(kind, shape), button))) return;
    this.#deleted = this.#deleted.filter(([, each]) => each !== shape);
    toast(`Restored ${name}.`);
  }
}

function makeRow(kind, { name, classes, after_s }, state) {
  const row = fromTemplate("shape");
  const { button, title, origin } = partsOf(row);
  const limits = [...(classes ?? []), ...(after_s ? [`after ${after_s} s`] : [])];
  Object.assign(button.dataset, { kind, name });
  title.textContent = limits.length ? `${name} (${limits.join(", ")})` : name;
  origin.textContent = `${capitalise(KINDS[kind].noun)} · ${state}`;
  return row;
}

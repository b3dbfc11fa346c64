// The panel that lists a camera's zones and masks, and edits one of them at a time.

import { change, signInToChange } from "./access.js";
import { path, send, url } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, element, fromTemplate, partsOf, setChildren, setText, toast } from "./dom.js";
import { Outline, surrounds } from "./outline.js";

const NOUNS = { zones: "zone", masks: "mask" };
const ORIGINS = { config: "From the configuration", page: "Drawn here", edited: "From the configuration, changed here" };
const HINTS = {
  zones: "Tap each corner. An object is in the zone while the dot at its feet is.",
  masks: "Tap each corner. The mask hides what stands on it, or lies mostly under it.",
  adjust: "Drag a corner to move it. Tap a side to add one.",
};
const parts = partsOf(byId("editor"));

export class Editor {
  #picture;
  #draft = null; // { kind, shape: as it is saved or null, outline, before: the form as it was opened }

  constructor(picture) {
    this.#picture = picture;
    const onClick = (name, action) => (parts[name].onclick = () => this.#apply(action));
    onClick("undo", () => this.#draft.outline.undo());
    onClick("removeCorner", () => this.#draft.outline.removeSelected());
    onClick("redraw", () => this.#draft.outline.clear());
    onClick("cancel", () => (this.#draft = null));
    parts.addZone.onclick = () => this.#open("zones", null);
    parts.addMask.onclick = () => this.#open("masks", null);
    parts.shapes.onclick = ({ target }) => {
      const { kind, name } = target.closest("button")?.dataset ?? {};
      if (kind) this.#open(kind, this.#find(kind, name));
    };
    parts.remove.onclick = () => this.#remove();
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
    const place = this.#picture.viewport.toPicture(point);
    const hit = this.#listShapes().findLast(([, shape]) => surrounds(shape.points, place)); // masks lie on zones
    if (hit) this.#open(...hit);
  }

  grab(point, reach) {
    const moveCorner = this.#draft?.outline.grab(point, reach);
    return moveCorner && ((to) => this.#apply(() => moveCorner(to)));
  }

  press({ key, ctrlKey, metaKey, target }) {
    if (!this.#draft || target === parts.name) return;
    if (key === "z" && (ctrlKey || metaKey)) parts.undo.click();
    if (key === "Delete" || key === "Backspace") parts.removeCorner.click();
  }

  /** Whether the editor may go. A drawing is never thrown away unasked. */
  async finish() {
    const answer = this.isChanged ? await ask(byId("unsaved")) : "discard";
    if (answer === "save") return this.#save();
    if (answer === "discard") this.#apply(() => (this.#draft = null));
    return answer === "discard";
  }

  update() {
    parts.list.hidden = Boolean(this.#draft);
    parts.form.hidden = !this.#draft;
    if (!this.#draft) return this.#showList();
    const { kind, outline } = this.#draft;
    const problem = outline.points.length >= 3 && this.#findProblem();
    setText(parts.hint, problem || HINTS[outline.points.length < 3 ? kind : "adjust"]);
    parts.hint.classList.toggle("wrong", Boolean(problem));
    parts.undo.disabled = !outline.canUndo;
    parts.removeCorner.disabled = outline.selected === null;
    parts.redraw.disabled = !outline.points.length;
  }

  #apply(action) {
    action();
    this.update();
    this.#picture.paint();
  }

  #find(kind, name) {
    return this.#picture.camera[kind].find((shape) => shape.name === name);
  }

  #listShapes() {
    return Object.keys(NOUNS).flatMap((kind) => (this.#picture.camera?.[kind] ?? []).map((shape) => [kind, shape]));
  }

  #showList() {
    const rows = this.#listShapes().map((each) => makeRow(...each));
    const advice = "A zone has events and counts of its own. A mask hides a part of the picture from the search.";
    setChildren(parts.shapes, rows.length ? rows : [element("li", advice, "quiet")]);
    parts.export.hidden = !rows.length;
    parts.addZone.disabled = parts.addMask.disabled = !this.#picture.feed.frame;
  }

  async #open(kind, shape) {
    if (!(await signInToChange())) return;
    let number = 1;
    while (this.#find(kind, `${NOUNS[kind]} ${number}`)) number += 1;
    parts.name.value = shape?.name ?? `${NOUNS[kind]} ${number}`;
    parts.remove.hidden = !shape;
    const chosen = shape?.classes ?? [];
    const labels = kind === "zones" ? [...new Set([...chosen, ...this.#picture.camera.labels])] : [];
    parts.classes.replaceChildren(...labels.map((label) => makeChoice(label, chosen.includes(label))));
    parts.classes.parentNode.hidden = labels.length < 2;
    this.#apply(() => {
      this.#draft = { kind, shape, outline: new Outline(this.#picture.viewport, shape?.points) };
      this.#draft.before = JSON.stringify(this.#read());
    });
    this.#picture.parts.canvas.focus();
  }

  #read() {
    const classes = [...parts.classes.querySelectorAll(":checked")].map((box) => box.value);
    return { name: parts.name.value.trim(), points: this.#draft.outline.points, classes: classes.length ? classes : null };
  }

  #findProblem() {
    const { kind, shape, outline } = this.#draft;
    const { name } = this.#read();
    if (outline.points.length < 3) return `A ${NOUNS[kind]} needs three corners or more.`;
    if (outline.crossesItself) return "The outline crosses itself. Move or remove a corner.";
    if (/^[. ]*$/.test(name)) return "Give it a name.";
    return name !== shape?.name && this.#find(kind, name) ? `Another ${NOUNS[kind]} has that name.` : null;
  }

  #send(method, kind, { name, points, classes }, from = null) {
    const route = path`api/cameras/${this.#picture.feed.camera}/${kind}/${name}`;
    return change(() => send(method, route, { points, classes: classes ?? undefined }, { from }));
  }

  async #save() {
    const { kind, shape } = this.#draft;
    const [edited, problem] = [this.#read(), this.#findProblem()];
    if (problem) toast(problem);
    if (problem || !(await this.#send("PUT", kind, edited, shape?.name === edited.name ? null : shape?.name))) return false;
    this.#apply(() => (this.#draft = null));
    toast(`Saved ${edited.name}. It is in force now.`);
    return true;
  }

  async #remove() {
    const { kind, shape } = this.#draft;
    if (!(await this.#send("DELETE", kind, { name: shape.name }))) return;
    this.#apply(() => (this.#draft = null));
    toast(`Deleted ${shape.name}.`, () => this.#send("PUT", kind, shape));
  }
}

function makeRow(kind, { name, origin, classes }) {
  const row = fromTemplate("shape");
  const { button, title, origin: note } = partsOf(row);
  Object.assign(button.dataset, { kind, name });
  title.textContent = classes ? `${name} (${classes.join(", ")})` : name;
  note.textContent = `${kind === "zones" ? "Zone" : "Mask"} · ${ORIGINS[origin]}`;
  return row;
}

function makeChoice(label, checked) {
  const choice = element("label", "");
  choice.append(Object.assign(element("input", ""), { type: "checkbox", value: label, checked }), element("span", label));
  return choice;
}

// Adding, changing and removing a camera, and the empty page that leads to the first.

import { change, signInToChange } from "./access.js";
import { get, path, send, unlessGone } from "./api.js";
import { Connection } from "./camera-connection.js";
import { ask } from "./dialogs.js";
import { byId, makeChoice, partsOf, setText, toast } from "./dom.js";
import { spendTap, whileBusy } from "./presses.js";
import { findCamera, onStatus, refreshStatus, status } from "./status.js";
import { capitalise } from "./words.js";

const STEP = 0.1; // of the threshold. One step up leaves about a third of the false alarms
const FIRST_KINDS = 5; // of a model with many, the rest are folded away
const KIND_WORDS = { person: "People", vehicle: "Vehicles", animal: "Animals" };
const MOVER = "mover";

const dialog = byId("camera-form");
const parts = partsOf(dialog);
const fields = parts.form.elements;
const connection = new Connection(parts);

let name = null; // of the camera that is being changed
let saved; // its keys
let choices; // what the daemon offers
let opened; // the form's content at first

/** For the camera of that name, or for a new one. `button` is busy until the form is there. */
export async function openCameraForm(cameraName, button) {
  const loaded = await whileBusy(button, () => load(cameraName).catch((error) => toast(error.message)));
  if (!loaded || dialog.open) return;
  [name, [choices, saved]] = [cameraName, loaded];
  fill();
  spendTap();
  const closed = ask(dialog, mayClose);
  dialog.querySelector(".fields").scrollTop = 0;
  if (name === null && matchMedia("(hover: hover)").matches) fields.address.focus(); // a phone's keyboard would hide the form
  await closed;
  connection.close();
  parts.form.reset(); // no password stays in the page
}

async function load(cameraName) {
  if (!(await signInToChange())) return null;
  return Promise.all([get("page/camera-choices"), cameraName === null ? {} : get(path`api/cameras/${cameraName}`)]);
}

function fill() {
  parts.title.textContent = name === null ? "Add a camera" : `${name} · Settings`;
  parts.remove.hidden = name === null;
  parts.error.textContent = "";
  connection.open(name, saved);
  fields.title.value = fields.title.dataset.suggestion = name ?? suggestName("Camera");
  fields.title.disabled = choices.configured.includes(name);
  fillClasses();
  const sensitivity = Object.entries(listThresholds()).find(([, threshold]) => threshold === (saved.threshold ?? null))[0];
  fields.sensitivity.value = sensitivity;
  dialog.querySelector("label:has([value=own])").hidden = sensitivity !== "own";
  fields.movers.checked = saved.movers;
  fields.clips.checked = saved.clips ?? choices.clips;
  fields.clips.disabled = choices.clips === null;
  parts.clips.textContent = fields.clips.disabled
    ? "Nothing is recorded. Add [record] to the configuration."
    : "The oldest make room for new ones.";
  parts.rare.open = fields.udp.checked || fields.trusting.checked || Boolean(saved.rotate);
  opened = JSON.stringify(readForm());
}

function suggestName(stem) {
  for (let number = 1; ; number++) {
    const suggestion = number > 1 ? `${stem.slice(0, 60)} ${number}` : stem;
    if (!findCamera(suggestion)) return suggestion;
  }
}

function listThresholds() {
  const shift = (by) => Math.round(100 * Math.min(0.95, Math.max(0.05, choices.threshold + by))) / 100;
  return { normal: null, low: shift(STEP), high: shift(-STEP), own: saved.threshold };
}

/** The first choice stands for no list of the camera's own. */
function fillClasses() {
  const chosen = saved.classes?.filter((kind) => kind !== MOVER) ?? [""];
  const usual = Object.keys(KIND_WORDS).filter((kind) => choices.classes.includes(kind));
  const all = [...new Set(["", ...usual, ...chosen, ...choices.classes])];
  const everything = choices.usual_classes ? `As usual: ${choices.usual_classes.join(", ")}` : "Everything";
  const describe = (kind) => (usual.includes(kind) ? KIND_WORDS[kind] : capitalise(kind || everything));
  const chips = all.map((kind) => makeChoice(describe(kind), { name: "kind", value: kind, checked: chosen.includes(kind) }));
  const shown = all.length > 2 * FIRST_KINDS ? Math.max(FIRST_KINDS, new Set(["", ...usual, ...chosen]).size) : all.length;
  parts.classes.replaceChildren(...chips.slice(0, shown));
  parts.moreClasses.replaceChildren(...chips.slice(shown));
  Object.assign(parts.more, { hidden: shown >= all.length, open: false });
}

function tickKind({ target }) {
  if (target.name !== "kind") return;
  const [everything, ...kinds] = fields.kind;
  if (target === everything) for (const kind of kinds) kind.checked = false;
  everything.checked = !kinds.some((kind) => kind.checked);
}

/** The keys that the form does not show stay as they were. */
function readForm() {
  const [everything, ...kinds] = fields.kind;
  const movers = fields.movers.checked;
  const ticked = kinds.filter((kind) => kind.checked).map((kind) => kind.value);
  const classes = everything.checked ? null : [...ticked, ...(movers ? [MOVER] : [])];
  const isUsual = fields.clips.disabled || fields.clips.checked === choices.clips;
  const clips = isUsual ? null : fields.clips.checked;
  const threshold = listThresholds()[fields.sensitivity.value];
  return [fields.title.value.trim(), { ...saved, ...connection.keys, classes, threshold, movers, clips }];
}

/** A new address is tried first. If it fails, a second press saves it all the same: the camera may come later. */
async function save() {
  const [title] = readForm();
  parts.error.textContent = "";
  if (!title.replaceAll(".", "") || (title !== name && findCamera(title))) {
    parts.error.textContent = title ? `The name ${title} cannot be used, or is taken. Choose another.` : "Give the camera a name.";
    return fields.title.focus();
  }
  if (connection.isChanged && !connection.outcome && !(await connection.try())) return;
  if (title !== readForm()[0]) return; // it is being typed in
  try {
    await send("PUT", path`api/cameras/${title}`, readForm()[1], { from: name });
  } catch (error) {
    parts.error.textContent = error.message;
    return;
  }
  await refreshStatus();
  dialog.close();
  const card = [...byId("cameras").children].find((each) => each.ariaLabel === title);
  card?.scrollIntoView({ block: "nearest" });
  if (title !== name) card?.querySelector("[data-part=settings]").focus({ preventScroll: true });
}

async function mayClose() {
  if (JSON.stringify(readForm()) === opened) return true;
  const answer = await ask(byId("unsaved"));
  if (answer === "save") parts.save.click();
  return answer === "discard";
}

async function remove() {
  byId("remove-camera-title").textContent = `Remove ${name}?`;
  if ((await ask(byId("remove-camera"))) !== "remove") return;
  if (await change(() => send("DELETE", path`api/cameras/${name}`).catch(unlessGone), parts.remove)) dialog.close();
}

parts.form.onsubmit = (event) => {
  event.preventDefault();
  whileBusy(parts.save, save);
};
parts.form.oninput = tickKind;
parts.remove.onclick = remove;
connection.onChange = () => setText(parts.save, connection.outcome === "failed" && connection.isChanged ? "Save anyway" : "Save");
connection.onChoose = (stem) => {
  const { title } = fields;
  if (stem && name === null && title.value === title.dataset.suggestion) title.value = title.dataset.suggestion = suggestName(stem);
};

for (const button of [byId("add-camera"), byId("welcome").querySelector("button")]) {
  button.onclick = () => openCameraForm(null, button);
}
onStatus(() => {
  if (status.error) return;
  byId("welcome").hidden = status.cameras.length > 0;
  byId("add-camera").hidden = !byId("welcome").hidden;
});

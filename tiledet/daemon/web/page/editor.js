// Drawing a zone or a mask on a still of the camera, and handing over its TOML.

import { picture } from "./api.js";
import { drawShape, drawZones, MASK, OCCUPIED } from "./overlay.js";

const GRAB_PX = 18;
const SNAP_PX = 8; // from an edge of the picture, which is hard to hit exactly
const HINTS = {
  zones: "Tap each corner, and drag to adjust. An object is in a zone when its feet are.",
  masks: "Tap each corner, and drag to adjust. Masked ground is never searched, and costs nothing.",
};

const dialog = document.getElementById("editor");
const [canvas, name, output, copy, undo, clear] = ["canvas", "[name=name]", "textarea", ".copy", ".undo", ".clear"].map(
  (selector) => dialog.querySelector(selector),
);
const kind = () => dialog.querySelector("[name=kind]:checked").value;
let camera, bitmap, points, held;

export async function openEditor(status) {
  const fresh = await picture(status.name, 1920);
  bitmap?.close();
  [camera, bitmap, points, held] = [status, fresh.bitmap, [], null];
  canvas.width = Math.max(bitmap.width, 1280);
  canvas.height = (canvas.width * bitmap.height) / bitmap.width;
  name.value = "";
  dialog.querySelector("h2").textContent = `Draw on ${camera.name}`;
  dialog.showModal();
  update();
}

/** JSON's escapes are also TOML's. */
const key = (text) => (/^[\w-]+$/.test(text) ? text : JSON.stringify(text));

function unusedName() {
  const taken = camera[kind()].map((shape) => shape.name);
  let number = 1;
  while (taken.includes(`${kind().slice(0, -1)}_${number}`)) number += 1;
  return `${kind().slice(0, -1)}_${number}`;
}

function toml() {
  const corners = points.map((point) => `[${point.map((value) => +value.toFixed(3)).join(", ")}]`);
  const table = ["cameras", key(camera.name), kind(), key(name.value.trim() || unusedName())];
  return `[${table.join(".")}]\npoints = [${corners.join(", ")}]\n`;
}

function update() {
  dialog.querySelector(".hint").textContent = HINTS[kind()];
  name.placeholder = unusedName();
  output.value = points.length < 3 ? "" : toml();
  Object.assign(copy, { disabled: points.length < 3, textContent: "Copy" });
  undo.disabled = clear.disabled = !points.length;

  const context = canvas.getContext("2d");
  const unit = canvas.width / canvas.clientWidth;
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  context.globalAlpha = 0.55;
  drawZones(context, camera, unit);
  context.globalAlpha = 1;
  if (points.length) drawShape(context, { points }, kind() === "zones" ? OCCUPIED : MASK, 1.5 * unit);
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#10171a", lineWidth: 2 * unit });
  for (const [x, y] of points) {
    context.beginPath();
    context.arc(x * canvas.width, y * canvas.height, 6 * unit, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
}

function pointOf(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const share = (offset, length) => (offset < SNAP_PX ? 0 : offset > length - SNAP_PX ? 1 : offset / length);
  return [share(event.clientX - left, width), share(event.clientY - top, height)];
}

canvas.onpointerdown = (event) => {
  const [x, y] = pointOf(event);
  const isNear = (point) => Math.hypot((point[0] - x) * canvas.clientWidth, (point[1] - y) * canvas.clientHeight) < GRAB_PX;
  held = points.findIndex(isNear);
  if (held < 0) held = points.push([x, y]) - 1;
  canvas.setPointerCapture(event.pointerId);
  update();
};

canvas.onpointermove = (event) => {
  if (held === null) return;
  points[held] = pointOf(event);
  update();
};

canvas.onpointerup = canvas.onpointercancel = () => (held = null);
dialog.oninput = update;

undo.onclick = () => {
  points.pop();
  update();
};

clear.onclick = () => {
  points = [];
  update();
};

copy.onclick = () => {
  // navigator.clipboard does not exist over plain HTTP, which is how a phone reaches the shed.
  output.select();
  copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
};

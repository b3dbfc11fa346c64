// Drawing over a picture. `unit` is the number of canvas pixels in one CSS pixel.

export const LOOK_FADES_MS = 700;
export const ZONE = "#ffffff";
export const OCCUPIED = "#d9b8ff";
export const MASK = "#aab7be";
const LOOK = "#4fd1b5";
const CLASS_COLOURS = ["#ffd45a", "#6cc4ff", "#ff8fb8", "#a9e36b", "#ffa05c", "#7fe7e0"];
const MOST_LABELS = 14; // for 1000 pixels of width: more would hide the objects themselves

function scaled(context, box, result) {
  const scale = context.canvas.width / result.width;
  const [x1, y1, x2, y2] = box.map((side) => side * scale);
  return [x1, y1, x2 - x1, y2 - y1];
}

/** A label, unless it would cover one of those `placed` before. */
function tag(context, text, [x, y], colour, unit, placed = []) {
  context.font = `600 ${11 * unit}px system-ui, sans-serif`;
  const [width, height] = [context.measureText(text).width + 8 * unit, 16 * unit];
  const left = Math.max(0, Math.min(x, context.canvas.width - width));
  const top = Math.max(0, y - height);
  if (placed.some(([l, t, w]) => l < left + width && left < l + w && Math.abs(t - top) < height)) return;
  placed.push([left, top, width]);
  context.fillStyle = colour;
  context.beginPath();
  context.roundRect(left, top, width, height, 3 * unit);
  context.fill();
  context.fillStyle = "#10171a";
  context.textBaseline = "middle";
  context.fillText(text, left + 4 * unit, top + height / 2 + unit / 2);
}

export function drawShape(context, { name, points }, colour, unit) {
  const corners = points.map(([x, y]) => [x * context.canvas.width, y * context.canvas.height]);
  context.save();
  context.beginPath();
  for (const corner of corners) context.lineTo(...corner);
  context.closePath();
  context.fillStyle = colour === MASK ? "#0b1013b3" : `${colour}22`;
  context.fill("evenodd");
  context.setLineDash(colour === MASK ? [5 * unit, 4 * unit] : []);
  Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 * unit, lineJoin: "round" });
  context.stroke();
  context.restore();
  if (name) tag(context, name, corners.reduce((top, corner) => (corner[1] < top[1] ? corner : top)), colour, unit);
}

export function drawZones(context, camera, unit) {
  for (const mask of camera.masks) drawShape(context, mask, MASK, unit);
  for (const zone of camera.zones) {
    drawShape(context, zone, Object.values(zone.counts ?? {}).some(Boolean) ? OCCUPIED : ZONE, unit);
  }
}

/** The rectangles that a frame's inferences covered; `strength` falls from 1 to 0 as they age. */
export function drawLooks(context, result, strength, unit) {
  context.save();
  Object.assign(context, { fillStyle: LOOK, strokeStyle: LOOK, lineWidth: unit });
  for (const region of result.regions) {
    const rectangle = scaled(context, region, result);
    const share = (rectangle[2] * rectangle[3]) / (context.canvas.width * context.canvas.height);
    context.globalAlpha = share > 0.1 ? 0 : 0.12 * strength; // a tint over large views would make the picture flash
    context.fillRect(...rectangle);
    context.globalAlpha = 0.75 * strength;
    context.strokeRect(...rectangle);
  }
  context.restore();
}

export function drawBoxes(context, result, unit) {
  const crowded = result.detections.length > (MOST_LABELS * context.canvas.width) / (1000 * unit);
  const colourOf = (found) => CLASS_COLOURS[found.class_id % CLASS_COLOURS.length];
  for (const found of result.detections) {
    const [x, y, width, height] = scaled(context, found.box, result);
    context.beginPath();
    context.roundRect(x - unit, y - unit, width + 2 * unit, height + 2 * unit, 2 * unit);
    const lineWidth = (crowded ? 1.5 : 2) * unit;
    Object.assign(context, { strokeStyle: "#0007", lineWidth: lineWidth + 2 * unit }); // for bright ground
    context.stroke();
    Object.assign(context, { strokeStyle: colourOf(found), lineWidth });
    context.stroke();
  }
  const placed = [];
  for (const found of result.detections) {
    const [x, y, width] = scaled(context, found.box, result);
    const wide = width > 50 * unit;
    const text = wide ? `${found.label} ${Math.round(found.score * 100)}%` : found.label;
    if (wide || !crowded) tag(context, text, [x - 2 * unit, y - 2 * unit], colourOf(found), unit, placed);
  }
}

// Drawing over a picture, in CSS pixels. The key in index.html and style.css shows the same colours.

const ZONE = "#ffffff";
const OCCUPIED = "#d9b8ff";
const MASK = "#aab7be";
const LINE = "#7fe9ff";
const SEARCHED = "#4fd1b5";
const WRONG = "#ff8577";
const INK = "#10171a";
const CLASS_COLOURS = ["#ffd45a", "#6cc4ff", "#ff8fb8", "#7ff0f0", "#a9e36b", "#ffa05c", "#b9a8ff"];
const USUAL_LABELS = ["person", "vehicle", "animal", "mover"];
const DASHES = { seen: [], hidden: [6, 4], new: [2, 3] };
const SMALLEST_BOX_PX = 12; // a box stands clear of a speck, which it would otherwise cover
const LABELLED_PX = 44; // a narrower object would vanish among its neighbours' labels
const ARROW_PX = 16;
const SIDE_PX = 30; // from a line to the tip of the arrow for each way
const LABEL_FONT = "600 11px system-ui, sans-serif";
const LABEL_HEIGHT_PX = 16;

const advance = ([x, y], angle, length) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];

export function colourOf(label) {
  const others = CLASS_COLOURS.length - USUAL_LABELS.length;
  const hash = [...label].reduce((sum, letter) => sum + letter.codePointAt(0), 0);
  return CLASS_COLOURS[USUAL_LABELS.includes(label) ? USUAL_LABELS.indexOf(label) : USUAL_LABELS.length + (hash % others)];
}

export class Overlay {
  #labels = [];

  constructor(context, viewport) {
    Object.assign(this, { context, viewport });
  }

  drawSearched(regions) {
    Object.assign(this.context, { strokeStyle: `${SEARCHED}aa`, lineWidth: 1 });
    for (const region of regions) this.context.strokeRect(...this.viewport.toRectangle(region));
  }

  drawMask({ name, points }) {
    this.#drawShape(name, points, MASK, "#0b1013a6", [5, 4]);
  }

  drawZone({ name, points }, isOccupied) {
    const colour = isOccupied ? OCCUPIED : ZONE;
    this.#drawShape(name, points, colour, `${colour}1f`, []);
  }

  /** With `withSides`, an arrow and a word name each way across. */
  drawLine({ name, points }, withSides, colour = LINE) {
    const [from, to] = points.map((point) => this.viewport.toScreen(point));
    const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
    const middle = from.map((value, i) => (value + to[i]) / 2);
    this.#drawArrow(from, to, colour, ARROW_PX);
    if (name) this.#placeLabel(name, [from[0], from[1] - 4], colour);
    for (const [word, turn] of withSides ? Object.entries({ left: -Math.PI / 2, right: Math.PI / 2 }) : []) {
      this.#drawArrow(middle, advance(middle, angle + turn, SIDE_PX), colour, ARROW_PX / 2);
      const [x, y] = advance(middle, angle + turn, SIDE_PX + LABEL_HEIGHT_PX * (0.7 + Math.abs(Math.sin(angle)) / 2));
      this.#placeLabel(word, [x - LABEL_HEIGHT_PX, y + LABEL_HEIGHT_PX / 2], colour);
    }
  }

  /** Where the keyboard would tap. */
  drawCursor(point) {
    const centre = this.viewport.toScreen(point);
    this.context.beginPath();
    for (const angle of [0, 1, 2, 3].map((quarters) => (quarters * Math.PI) / 2)) {
      this.context.moveTo(...advance(centre, angle, 5));
      this.context.lineTo(...advance(centre, angle, 16));
    }
    this.#stroke(ZONE, 2, []);
  }

  drawIgnored({ points }) {
    this.#drawShape(null, points, MASK, "#0000", DASHES.new);
  }

  /** With `withFeet`, a dot marks the point that decides which zone an object is in. */
  drawBoxes(boxes, withFeet) {
    for (const { box, label, state } of boxes) {
      const [x, y, width, height] = this.viewport.toRectangle(box);
      const [left, top] = [width, height].map((side) => Math.max(2, (SMALLEST_BOX_PX - side) / 2));
      this.context.beginPath();
      this.context.roundRect(x - left, y - top, width + 2 * left, height + 2 * top, 3);
      this.#stroke(colourOf(label), width < SMALLEST_BOX_PX ? 1.5 : 2, DASHES[state]);
      if (withFeet) this.#drawDot([x + width / 2, y + height], 3, colourOf(label));
      if (width >= LABELLED_PX && state === "seen") this.#placeLabel(label, [x - 3, y - 2], colourOf(label));
    }
  }

  /** After the lines, so that none runs through a word. */
  drawLabels() {
    const { context } = this;
    Object.assign(context, { font: LABEL_FONT, textBaseline: "middle" });
    for (const { text, colour, left, top, width } of this.#labels) {
      context.fillStyle = colour;
      context.beginPath();
      context.roundRect(left, top, width, LABEL_HEIGHT_PX, 3);
      context.fill();
      context.fillStyle = INK;
      context.fillText(text, left + 4, top + LABEL_HEIGHT_PX / 2 + 0.5);
    }
  }

  drawDraft({ points, selected, isComplete, problem }, kind) {
    const colour = isComplete && problem ? WRONG : SEARCHED;
    if (kind !== "lines") this.#drawShape(null, points, colour, kind === "masks" ? "#0b101366" : `${colour}26`, []);
    else if (isComplete) this.drawLine({ points }, true, colour);
    for (const [index, point] of points.entries()) {
      this.#drawDot(this.viewport.toScreen(point), index === selected ? 7 : 5, index === selected ? colour : "#fff");
    }
  }

  #drawShape(name, points, colour, fill, dashes) {
    const { context } = this;
    const corners = points.map((point) => this.viewport.toScreen(point));
    context.beginPath();
    for (const corner of corners) context.lineTo(...corner);
    context.closePath();
    context.fillStyle = fill;
    context.fill("evenodd");
    this.#stroke(colour, 2, dashes);
    if (name) this.#placeLabel(name, corners.reduce((top, corner) => (corner[1] < top[1] ? corner : top)), colour);
  }

  #drawArrow(from, to, colour, headPx) {
    const { context } = this;
    const back = Math.atan2(from[1] - to[1], from[0] - to[0]);
    context.beginPath();
    context.moveTo(...from);
    context.lineTo(...to);
    context.moveTo(...advance(to, back - 0.5, headPx));
    context.lineTo(...to);
    context.lineTo(...advance(to, back + 0.5, headPx));
    this.#stroke(colour, headPx < ARROW_PX ? 1.5 : 2.5, []);
  }

  #drawDot([x, y], radius, colour) {
    this.context.beginPath();
    this.context.arc(x, y, radius, 0, 2 * Math.PI);
    Object.assign(this.context, { fillStyle: colour, strokeStyle: INK, lineWidth: 1.5 });
    this.context.fill();
    this.context.stroke();
  }

  /** Over a dark line, so that it shows on bright ground too. */
  #stroke(colour, lineWidth, dashes) {
    const { context } = this;
    context.setLineDash(dashes);
    Object.assign(context, { strokeStyle: "#0005", lineWidth: lineWidth + 1.5, lineJoin: "round" });
    context.stroke();
    Object.assign(context, { strokeStyle: colour, lineWidth });
    context.stroke();
    context.setLineDash([]);
  }

  /** Above a point that is on the screen, unless it would cover an earlier label. */
  #placeLabel(text, [x, y], colour) {
    const [screenWidth, screenHeight] = this.viewport.screenSize;
    if (x < -8 || y < -8 || x > screenWidth || y > screenHeight) return;
    this.context.font = LABEL_FONT;
    const width = this.context.measureText(text).width + 8;
    const [left, top] = [Math.max(0, Math.min(x, screenWidth - width)), Math.max(0, y - LABEL_HEIGHT_PX)];
    const covers = (other) =>
      other.left < left + width && left < other.left + other.width && Math.abs(other.top - top) < LABEL_HEIGHT_PX;
    if (!this.#labels.some(covers)) this.#labels.push({ text, colour, left, top, width });
  }
}

// One camera's card. Pictures are fetched one at a time, and only while the card is on the screen:
// a slow link then skips frames, and any number of cameras fit in a browser's six connections.

import { picture } from "./api.js";
import { drawBoxes, drawLooks, drawZones, LOOK_FADES_MS } from "./overlay.js";
import { counted, element, fromTemplate, setItems, setText } from "./words.js";

const WIDTHS = [640, 960, 1280, 1920, 3840]; // few, so that viewers share an encoding
const RESULTS_KEPT = 20;

export class CameraCard {
  #results = [];
  #shown = null;
  #loading = false;
  #visible = false;

  constructor(name, layers, onDraw) {
    this.name = name;
    this.layers = layers;
    this.node = fromTemplate("camera");
    this.canvas = this.node.querySelector("canvas");
    this.canvas.ariaLabel = `Live picture of ${name}`;
    this.node.querySelector("h2").textContent = name;
    this.node.querySelector(".draw").onclick = () => onDraw(this.status);
    this.node.querySelector(".grow").onclick = (event) => this.#grow(event.target);
    new IntersectionObserver((entries) => (this.#visible = entries.at(-1).isIntersecting)).observe(this.canvas);
  }

  setStatus(status) {
    this.status = status;
    this.node.classList.toggle("is-blind", !status.available);
    this.node.querySelector(".blind").hidden = status.available;
    this.node.querySelector(".draw").disabled = !status.available;
    setText(this.node.querySelector(".blind span"), status.problem ?? "");
    setText(this.node.querySelector(".rate"), status.available ? this.#rate() : "");
    setItems(this.node.querySelector(".counts"), chips(status));
  }

  addResult(result) {
    this.#results = [...this.#results.slice(1 - RESULTS_KEPT), { ...result, at: performance.now() }];
    if (result.frame === this.#shown?.frame) this.paint(); // its picture came first
    else if (this.#visible && !this.#loading) this.#load();
  }

  paint() {
    if (!this.#shown) return;
    const { bitmap, frame } = this.#shown;
    const result = this.#results.findLast((each) => each.frame === frame) ?? this.#results.at(-1);
    const width = Math.round(Math.min(this.canvas.clientWidth, (innerHeight * 0.76 * bitmap.width) / bitmap.height));
    this.canvas.width = Math.max(1, width * devicePixelRatio);
    this.canvas.height = (this.canvas.width * bitmap.height) / bitmap.width;
    const context = this.canvas.getContext("2d");
    context.drawImage(bitmap, 0, 0, this.canvas.width, this.canvas.height);
    for (const earlier of this.layers.looks.checked ? this.#results : []) {
      const age = (result.at - earlier.at) / LOOK_FADES_MS;
      if (age >= 0 && age < 1) drawLooks(context, earlier, (1 - age) ** 2, devicePixelRatio);
    }
    if (this.layers.zones.checked) drawZones(context, this.status, devicePixelRatio);
    if (this.layers.boxes.checked) drawBoxes(context, result, devicePixelRatio);
    this.canvas.dataset.frame = frame;
  }

  async #load() {
    this.#loading = true;
    const needed = this.canvas.clientWidth * Math.min(devicePixelRatio, 2);
    const shown = await picture(this.name, WIDTHS.find((width) => width >= needed) ?? WIDTHS.at(-1)).catch(() => null);
    this.#loading = false;
    if (!shown) return; // the camera's status will say why
    this.#shown?.bitmap.close();
    this.#shown = shown;
    this.paint();
  }

  #rate() {
    const inferences = this.#results.reduce((sum, result) => sum + result.inferences, 0) / this.#results.length;
    const cost = this.#results.length ? ` · ${inferences.toFixed(1)} inferences a frame` : "";
    return `${this.status.fps.toFixed(1)} fps${cost}`;
  }

  #grow(button) {
    const large = this.node.classList.toggle("is-large");
    Object.assign(button, { ariaPressed: large, textContent: large ? "Shrink" : "Enlarge" });
    this.node.scrollIntoView({ block: "nearest" });
    this.paint();
  }
}

function present(counts) {
  return Object.entries(counts).flatMap(([label, count]) => (count ? [counted(label, count)] : []));
}

function chips({ available, counts, zones }) {
  if (!available) return [element("li", "Cannot tell what is there", "quiet")];
  const all = present(counts).map((text) => element("li", text));
  const inZones = zones.map((zone) => {
    const inside = present(zone.counts).join(", ");
    return element("li", `${zone.name}: ${inside || "clear"}`, inside ? "zone occupied" : "zone");
  });
  return [...(all.length ? all : [element("li", "Nothing in view", "quiet")]), ...inZones];
}

// One camera's card: its switch, its picture, and what is in view. Nothing that the camera says changes its height.

import { change } from "./access.js";
import { path, send } from "./api.js";
import { openCameraForm } from "./camera-form.js";
import { judge } from "./condition.js";
import { countToday } from "./counts.js";
import { isAnyDialogOpen } from "./dialogs.js";
import { element, fromTemplate, partsOf, setChildren, setText } from "./dom.js";
import { colourOf } from "./overlay.js";
import { Picture } from "./picture.js";
import { isStageOpen, openStage } from "./stage.js";
import { hasPicture, measureTrueShape } from "./status.js";
import { describeWay, formatCount, WAYS } from "./words.js";

export class Card {
  node = fromTemplate("camera");
  parts = partsOf(this.node);
  #wanted = null; // the switch's position, from a press until the daemon has answered

  constructor(name) {
    const { parts } = this;
    this.picture = Object.assign(new Picture(name), { isWanted: () => !isStageOpen(), onUpdate: () => this.#update() });
    parts.name.textContent = this.node.ariaLabel = name;
    parts.switch.ariaLabel = `Watch ${name}`;
    for (const action of parts.actions.children) action.ariaLabel = `${action.textContent}: ${name}`;
    parts.frame.append(this.picture.node);
    parts.frame.onclick = parts.enlarge.onclick = () => hasPicture(this.picture.camera) && openStage(name, false);
    parts.edit.onclick = () => openStage(name, true);
    parts.settings.onclick = () => openCameraForm(name, parts.settings);
    parts.history.href = `#${new URLSearchParams({ view: "history", camera: name })}`;
    parts.switch.onclick = () => this.#switch(name, !this.picture.camera.enabled);
    this.#update();
  }

  close() {
    this.picture.close();
    this.node.remove();
  }

  async #switch(name, enabled) {
    await change(() => {
      this.#wanted = enabled;
      this.#update();
      return send("PUT", path`api/cameras/${name}/detect`, { enabled });
    }, this.parts.switch);
    this.#wanted = null;
    this.#update();
  }

  #update() {
    const { node, parts, picture } = this;
    const { camera } = picture;
    if (!camera) return;
    node.dataset.state = judge(camera).state;
    parts.switch.ariaChecked = this.#wanted ?? camera.enabled;
    parts.enlarge.disabled = !hasPicture(camera);
    // A picture whose shape is learnt late lies between bars, until nobody could be reaching for what is below.
    const isInReach = node.offsetParent && !document.hidden && !isAnyDialogOpen();
    if (hasPicture(camera) && !isInReach) parts.frame.style.aspectRatio = measureTrueShape(camera).join(" / ");
    setText(parts.rate, this.#wanted === null ? describeRate(picture) : `Switching ${this.#wanted ? "on" : "off"}…`);
    const [objects, places] = makeChips(picture);
    setChildren(parts.objects, objects);
    setChildren(parts.places, places);
    parts.places.hidden = !camera.zones.length && !camera.lines.length;
  }
}

function describeRate({ camera, feed }) {
  if (!judge(camera).isWatching) return "";
  const rate = camera.resting ? "Resting until something moves" : `Searching ${camera.fps.toFixed(1)} frames a second`;
  return feed.isReduced ? "Smaller picture, for a slow link" : rate;
}

/** Two rows: what can be seen, counted from the very boxes that are drawn while those are fresh; and where. */
function makeChips({ camera, feed, freshness }) {
  const say = (text) => element("li", text, "plain");
  const { state, isWatching } = judge(camera);
  const isDrawn = freshness === "live" || freshness === "latest";
  if (state === "starting" || (isWatching && isDrawn && !feed.frame.settled)) return [[say("Taking a first look…")], []];
  if (!isWatching) return [[say(state === "off" ? "Not watching" : "Cannot tell what is there")], []];

  const objects = isDrawn ? feed.frame.boxes : camera.objects;
  const [seen, hidden, unsure] = ["seen", "hidden", "new"].map((wanted) => objects.filter((each) => each.state === wanted));
  const chips = countLabels(seen).map(([label, count]) => {
    const chip = element("li", formatCount(label, count), "label");
    chip.style.setProperty("--swatch", colourOf(label));
    return chip;
  });
  if (!chips.length) chips.push(say(unsure.length ? "Nothing counted yet" : "Nothing in view"));
  if (hidden.length) chips.push(say(`${hidden.length} just out of sight`));
  const zones = camera.zones.map(({ name }) => {
    const inside = countLabels(seen.filter((each) => each.zones.includes(name))).map((pair) => formatCount(...pair));
    return element("li", `${name}: ${inside.join(", ") || "clear"}`, inside.length ? "zone occupied" : "zone");
  });
  return [chips, [...zones, ...camera.lines.map((line) => makeLineChip(camera, line))]];
}

function countLabels(objects) {
  const labels = objects.map((each) => each.label);
  return [...new Set(labels)].sort().map((label) => [label, labels.filter((each) => each === label).length]);
}

function makeLineChip(camera, line) {
  const ways = WAYS.map((way) => `${describeWay(camera, line, way).arrow} ${countToday(camera.name, line.name, way) ?? "…"}`);
  return element("li", `${line.name} today: ${ways.join(" · ")}`, "zone");
}

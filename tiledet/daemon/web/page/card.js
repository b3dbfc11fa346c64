// One camera's card: its switch, its picture, and what is in view.

import { change } from "./access.js";
import { path, send } from "./api.js";
import { element, fromTemplate, partsOf, setChildren, setText } from "./dom.js";
import { colourOf } from "./overlay.js";
import { Picture } from "./picture.js";
import { isStageOpen, openStage } from "./stage.js";
import { hasPicture, measureTrueShape, status } from "./status.js";
import { formatCount } from "./words.js";

export class Card {
  node = fromTemplate("camera");
  parts = partsOf(this.node);

  constructor(name) {
    const { parts } = this;
    this.picture = Object.assign(new Picture(name), { isWanted: () => !isStageOpen(), onUpdate: () => this.#update() });
    parts.name.textContent = name;
    parts.frame.append(this.picture.node);
    parts.frame.onclick = parts.enlarge.onclick = () => hasPicture(this.picture.camera) && openStage(name, false);
    parts.edit.onclick = () => openStage(name, true);
    parts.history.href = `#${new URLSearchParams({ view: "history", camera: name })}`;
    parts.switch.onclick = () => {
      const enabled = !this.picture.camera.enabled;
      change(() => send("PUT", path`api/cameras/${name}/detect`, { enabled }));
    };
  }

  #update() {
    const { parts, picture } = this;
    const { camera } = picture;
    this.node.dataset.state = status.error ? "lost" : camera.state;
    parts.switch.ariaChecked = camera.enabled;
    parts.enlarge.disabled = !hasPicture(camera);
    if (camera.width) parts.frame.style.aspectRatio = measureTrueShape(camera).join(" / ");
    setText(parts.rate, describeRate(picture));
    setText(parts.warning, camera.warning?.replace(`Camera ${camera.name}: `, "") ?? "");
    setChildren(parts.counts, makeChips(picture));
    // It never shrinks again, or all that lies below would jump whenever somebody comes or goes.
    parts.counts.style.minHeight = `${parts.counts.offsetHeight}px`;
  }
}

function describeRate({ camera, feed }) {
  if (status.error || !camera.available) return "";
  const rate = camera.resting ? "Resting until something moves" : `Searching ${camera.fps.toFixed(1)} frames a second`;
  return feed.isReduced ? "Smaller picture, for a slow link" : rate;
}

/** Counted from the very boxes that are drawn, while those are fresh. */
function makeChips({ camera, feed, freshness }) {
  if (status.error || camera.state === "blind") return [element("li", "Cannot tell what is there", "plain")];
  if (!camera.enabled) return [element("li", "Not watching", "plain")];
  const isDrawn = freshness === "live" || freshness === "latest";
  if (camera.state === "starting" || (isDrawn && !feed.frame.settled)) return [element("li", "Taking a first look…", "plain")];

  const counted = isDrawn ? feed.frame.boxes.filter((box) => box.state !== "new") : [];
  const countIn = (zone) => {
    if (!isDrawn) return Object.entries((zone ?? camera).counts ?? {}).filter(([, count]) => count);
    const labels = counted.filter((box) => !zone || box.zones.includes(zone.name)).map((box) => box.label);
    return [...new Set(labels)].sort().map((label) => [label, labels.filter((each) => each === label).length]);
  };
  const chips = countIn(null).map(([label, count]) => {
    const chip = element("li", formatCount(label, count), "label");
    chip.style.setProperty("--swatch", colourOf(label));
    return chip;
  });
  const zones = camera.zones.map((zone) => {
    const inside = countIn(zone).map((pair) => formatCount(...pair));
    return element("li", `${zone.name}: ${inside.join(", ") || "clear"}`, inside.length ? "zone occupied" : "zone");
  });
  const nothing = isDrawn && feed.frame.boxes.length ? "Nothing counted yet" : "Nothing in view";
  return [...(chips.length ? chips : [element("li", nothing, "plain")]), ...zones];
}

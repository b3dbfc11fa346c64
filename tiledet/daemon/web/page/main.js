// The page's frame: which view is shown, the cameras' cards, and the daemon's health in words.

import { adoptToken } from "./access.js";
import { Card } from "./card.js";
import { listProblems, summarise } from "./condition.js";
import { showCounts } from "./counts.js";
import { byId, element, setChildren, setText } from "./dom.js";
import { showHistory, showRecent } from "./history.js";
import { showIgnored } from "./ignored.js";
import { findCamera, onStatus, refreshStatus, status } from "./status.js";
import { openVisitById } from "./visit.js";

const VIEWS = { live: showRecent, history: showHistory, counts: showCounts, ignored: showIgnored };
const main = document.querySelector("main");
const cards = new Map(); // by their cameras' names

function showView() {
  const address = new URLSearchParams(location.hash.slice(1));
  const view = Object.hasOwn(VIEWS, address.get("view")) ? address.get("view") : "live";
  for (const name in VIEWS) byId(name).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.endsWith(view) ? "page" : null;
  VIEWS[view](address);
  const visit = address.get("visit"); // an alert's link
  if (visit === null) return;
  address.delete("visit"); // or coming back to this view would open it again
  history.replaceState(history.state, "", `#${address}`);
  openVisitById(visit);
}

/** A new camera's card goes last, so that it moves no other. */
function showCards() {
  for (const [name, card] of cards) if (!findCamera(name) && cards.delete(name)) card.close();
  for (const { name } of status.cameras.filter((camera) => !cards.has(camera.name))) {
    cards.set(name, new Card(name));
    byId("cameras").append(cards.get(name).node);
  }
}

function showHealth() {
  const [tone, headline] = summarise();
  byId("health").dataset.tone = tone;
  setText(byId("health"), headline);
  document.title = tone === "good" ? "tiledet" : `${headline} · tiledet`;
  setChildren(byId("problems"), listProblems().map((problem) => element("li", problem)));
  if (!status.health) return;
  const { tiledet, model, devices, mqtt, record } = status.health;
  const facts = [
    `tiledet ${tiledet}`,
    `${model} on ${devices.map((device) => device.name).join(", ")}`,
    mqtt && !mqtt.problem && `MQTT under ${mqtt.topic}`,
    record && !record.problem && `${record.used_mb} MB recorded`,
  ];
  setText(byId("facts"), facts.filter(Boolean).join(" · "));
}

onStatus(() => {
  showHealth();
  if (status.error) return;
  showCards();
  if (!main.hidden) return;
  main.hidden = false;
  showView();
});

addEventListener("hashchange", () => {
  if (!main.hidden) showView();
  scrollTo(0, 0);
});
byId("layers").elements.searched.checked = matchMedia("(min-width: 900px)").matches; // they crowd a small picture
await adoptToken();
refreshStatus();

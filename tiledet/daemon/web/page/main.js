// The page's frame: which view is shown, the cameras' cards, and the daemon's health in words.

import { access, adoptToken, refreshAccess, signInToLook, startAfresh } from "./access.js";
import { Card } from "./card.js";
import { byId, element, setChildren, setText } from "./dom.js";
import { showHistory, showRecent } from "./history.js";
import { refreshDismissals } from "./ignored.js";
import { onStatus, refreshStatus, status } from "./status.js";
import { openVisitById } from "./visit.js";
import { pluralise } from "./words.js";

const VIEWS = { live: showRecent, history: showHistory, ignored: refreshDismissals };
const main = document.querySelector("main");
let cards = [];

function showView() {
  const address = new URLSearchParams(location.hash.slice(1));
  const view = Object.hasOwn(VIEWS, address.get("view")) ? address.get("view") : "live";
  for (const name in VIEWS) byId(name).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.endsWith(view) ? "page" : null;
  VIEWS[view](address);
  if (address.has("visit")) openVisitById(address.get("visit")); // an alert's link
}

function showCards() {
  const names = status.cameras.map((camera) => camera.name);
  if (JSON.stringify(names) === JSON.stringify(cards.map((card) => card.picture.feed.camera))) return;
  for (const card of cards) card.picture.close();
  cards = names.map((name) => new Card(name));
  byId("cameras").replaceChildren(...cards.map((card) => card.node));
}

function summariseHealth() {
  const { cameras, health, error } = status;
  if (error) return ["bad", error.status === 401 ? "Locked" : "No connection"];
  const count = (state) => cameras.filter((camera) => camera.state === state).length;
  const [watching, off, blind] = ["watching", "off", "blind"].map(count);
  if (!cameras.length) return ["warn", "No cameras"];
  if (!watching) return count("starting") ? ["warn", "Starting…"] : ["bad", "Nothing is being watched"];
  const rest = [blind && `${blind} blind`, off && `${off} off`].filter(Boolean);
  const headline = [`Watching ${pluralise(watching, "camera")}`, ...rest].join(" · ");
  return [rest.length || health.problems.length ? "warn" : "good", headline];
}

function listProblems() {
  const { error, health } = status;
  if (error) return error.status === 401 ? [] : [`${error.message} This page keeps trying.`];
  return health.problems.filter((problem) => !problem.startsWith("Camera ")); // those are on the cards
}

function showHealth() {
  const [tone, headline] = summariseHealth();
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
  if (status.error?.status === 401) return main.hidden ? signInToLook() : startAfresh();
  if (status.error) return;
  if (!access) refreshAccess().catch(() => {}); // the next status tries again
  showCards();
  byId("no-cameras").hidden = cards.length > 0;
  if (!main.hidden) return;
  main.hidden = false;
  showView();
});

addEventListener("hashchange", () => {
  if (!main.hidden) showView();
  scrollTo(0, 0);
});
byId("layers").elements.searched.checked = matchMedia("(min-width: 900px)").matches; // they crowd a small picture
await adoptToken().catch(() => {}); // the status will say that the daemon does not answer
refreshStatus();

// The connection to the daemon, and its health in words. A hidden tab lets go of it, and so costs nothing.

import { adoptToken, get, hasToken, NeedsToken, setToken, url } from "./api.js";
import { CameraCard } from "./camera.js";
import { openEditor } from "./editor.js";
import { addEvent, resetEvents, setCameras } from "./events.js";
import { element, setItems, setText, several } from "./words.js";

const RETRY_MS = 2000;
const SILENCE_MS = 6000; // the daemon speaks every second
const byId = (id) => document.getElementById(id);
const layers = byId("layers").elements;
let cards = null;
let stream, timer;

function say(status, headline, problems = []) {
  byId("health").dataset.status = status;
  setText(byId("health"), headline);
  setItems(byId("problems"), problems.map((problem) => element("li", problem)));
  document.title = status === "ok" ? "tiledet" : `${headline} · tiledet`;
}

function showHealth({ status, problems, devices, model, mqtt, record, tiledet }) {
  const blind = [...cards.values()].filter((card) => !card.status.available).length;
  let headline = cards.size ? `Watching ${several(cards.size, "camera")}` : "No cameras";
  if (status === "blind") headline = "Nothing is being watched";
  else if (blind) headline = `${blind} of ${several(cards.size, "camera")} blind`;
  else if (problems.length) headline = `Watching, with ${several(problems.length, "problem")}`;
  // A camera's own problem is on its card.
  say(status, headline, problems.filter((problem) => !problem.startsWith("Camera ")));
  const facts = [
    `tiledet ${tiledet}`,
    `${model} on ${devices.map((device) => device.name).join(", ")}`,
    mqtt && !mqtt.problem && `MQTT under ${mqtt.topic}`,
    record && !record.problem && `${record.used_mb} MB recorded`,
  ];
  setText(byId("facts"), facts.filter(Boolean).join(" · "));
}

function showCameras(cameras) {
  const names = cameras.map((camera) => camera.name);
  if (!cards || JSON.stringify(names) !== JSON.stringify([...cards.keys()])) {
    cards = new Map(names.map((name) => [name, new CameraCard(name, layers, openEditor)]));
    const nodes = [...cards.values()].map((card) => card.node);
    const advice = element("p", "Add a [cameras.NAME] table with a source to the configuration.", "card empty");
    byId("cameras").replaceChildren(...(nodes.length ? nodes : [advice]));
    setCameras(names);
  }
  for (const camera of cameras) cards.get(camera.name).setStatus(camera);
}

function disconnect() {
  stream?.close();
  clearTimeout(timer);
}

function lose() {
  disconnect();
  say("lost", "No connection", ["tiledet does not answer. This page keeps trying."]);
  for (const card of cards?.values() ?? []) card.setStatus({ ...card.status, available: false, problem: "No connection." });
  timer = setTimeout(connect, RETRY_MS);
}

function askForToken() {
  document.querySelector("main").hidden = byId("layers").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in").querySelector(".wrong").textContent = hasToken() ? "That is not the token." : "";
  say("locked", "Locked");
}

function listen() {
  const source = (stream = new EventSource(url("api/stream")));
  let early = []; // events that come while the earlier ones are being fetched
  const handlers = {
    cameras: showCameras,
    health: showHealth,
    result: (result) => cards.get(result.source)?.addResult(result),
    event: (event) => (early ? early.push(event) : addEvent(event)),
  };
  for (const [kind, handle] of Object.entries(handlers)) {
    source.addEventListener(kind, ({ data }) => {
      clearTimeout(timer);
      timer = setTimeout(lose, SILENCE_MS);
      handle(JSON.parse(data));
    });
  }
  source.onerror = lose;
  source.onopen = async () => {
    const earlier = await get("api/events").then((response) => response.json(), () => []);
    resetEvents([...earlier, ...early]);
    early = null;
  };
  timer = setTimeout(lose, SILENCE_MS);
}

async function connect() {
  try {
    showCameras(await (await get("api/cameras")).json());
  } catch (error) {
    return error instanceof NeedsToken ? askForToken() : lose();
  }
  document.querySelector("main").hidden = byId("layers").hidden = false;
  byId("sign-in").hidden = true;
  disconnect();
  if (!document.hidden) listen();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(event.target.elements.token.value);
  connect();
};
byId("layers").onchange = () => cards?.forEach((card) => card.paint());
for (const dialog of document.querySelectorAll("dialog")) dialog.querySelector(".close").onclick = () => dialog.close();
document.addEventListener("visibilitychange", () => (document.hidden ? disconnect() : connect()));

adoptToken();
connect();

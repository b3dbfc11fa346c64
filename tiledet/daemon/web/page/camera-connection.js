// The form's half that reaches the camera: its address and login, finding it, and its picture or the cause.
// All news appears on one screen of a fixed size, so that a late answer moves nothing under a finger.

import { request } from "./api.js";
import { element, setText } from "./dom.js";
import { whileBusy } from "./presses.js";
import { pluralise } from "./words.js";

const PATIENCE_MS = 45_000; // the daemon gives a camera 30 s
const HIDDEN_LOGIN = "://***@";
const REMEDIES = {
  certificate: ["trusting", "Accept any certificate"],
  encryption: ["trusting", "Accept any certificate"],
  transport: ["udp", "Try the other way"],
};

/** People know a camera by its IP address, and ONVIF can ask it for the rest. */
function completeAddress(typed) {
  if (/^[a-z][\w+.-]*:\/\/|^[/.~]/i.test(typed)) return typed;
  const isStream = /:8?554$|\/(?!onvif\/|$)/.test(typed.slice(typed.lastIndexOf("@") + 1));
  return `${isStream ? "rtsp" : "onvif"}://${typed}`;
}

export class Connection {
  /** Of the last try, while the fields are as they were then. */
  outcome = null;
  onChange = () => {};
  onChoose = () => {};
  #name = null;
  #saved = {};
  #asking = new AbortController();

  constructor(parts) {
    this.parts = parts;
    this.fields = parts.form.elements;
    parts.try.onclick = () => this.try();
    parts.find.onclick = () => whileBusy(parts.find, () => this.#find());
    for (const name of ["address", "username", "password", "udp", "trusting"]) {
      this.fields[name].oninput = () => this.#forget();
    }
    for (const choice of this.fields.rotate) choice.oninput = () => this.outcome === "picture" && this.try();
    parts.connection.onkeydown = (event) => {
      if (event.key !== "Enter" || !event.target.matches("input")) return;
      event.preventDefault();
      parts.try.click();
    };
  }

  /** `saved` are the keys of the camera of that name, or of none. */
  open(name, saved) {
    [this.#name, this.#saved] = [name, saved];
    this.parts.connection.hidden = saved.source === null; // a file or a USB camera, from the configuration
    this.fields.address.value = this.#savedAddress;
    this.fields.udp.checked = saved.transport === "udp";
    this.fields.trusting.checked = saved.verify_tls === false;
    this.fields.rotate.value = saved.rotate ?? 0;
    this.#forget();
  }

  close() {
    this.#asking.abort();
    this.#show("");
  }

  get #savedAddress() {
    return this.#saved.source?.replace(HIDDEN_LOGIN, "://") ?? "";
  }

  /** Whether the saved address and login are to stay. The page never has them, so it then sends none. */
  get #isKept() {
    const { address, username, password } = this.fields;
    return this.#name !== null && address.value.trim() === this.#savedAddress && !username.value && !password.value;
  }

  get isChanged() {
    return !this.#isKept || ["transport", "verify_tls"].some((key) => this.keys[key] !== this.#saved[key]);
  }

  get keys() {
    const { address, username, password, udp, trusting, rotate } = this.fields;
    const way = { transport: udp.checked ? "udp" : "tcp", verify_tls: !trusting.checked, rotate: Number(rotate.value) };
    if (this.#isKept) return { ...way, source: null };
    return { ...way, source: completeAddress(address.value.trim()), username: username.value.trim(), password: password.value };
  }

  /** Show the camera's picture, or why there is none. Says whether there was a picture. */
  async try() {
    const { parts, fields } = this;
    if (!this.#isKept && !fields.address.value.trim()) {
      this.#show("Type the camera's address, or press Find cameras.", "bad");
      fields.address.focus();
      return false;
    }
    const answer = await whileBusy(parts.try, () => this.#ask("api/probe", "Asking the camera…", this.keys));
    if (!answer) return false;
    if (answer.cause) this.#showCause(answer);
    else this.#showPicture(answer);
    this.#setOutcome(answer.cause ? "failed" : "picture");
    return !answer.cause;
  }

  async #find() {
    const found = await this.#ask("api/discover", "Looking for cameras on this network…", {});
    if (!found) return;
    if (!found.length) return this.#show("No camera answered. Switch ONVIF on in the camera's settings, or type its address.");
    this.#show(`Found ${pluralise(found.length, "camera")}`, "list");
    this.parts.found.replaceChildren(...found.map((camera) => this.#makeRow(camera)));
  }

  /** Null if it failed, which is then shown, or if the fields have changed meanwhile. */
  async #ask(route, news, body) {
    this.#asking.abort();
    const asking = (this.#asking = new AbortController());
    const timer = setTimeout(() => asking.abort("late"), PATIENCE_MS);
    this.#setOutcome(null);
    this.#show(news, "busy");
    this.parts.screen.scrollIntoView({ block: "nearest" });
    try {
      const options = { method: "POST", body: JSON.stringify(body), signal: asking.signal };
      return await (await request(route, { camera: this.#name }, options)).json();
    } catch (error) {
      if (!asking.signal.aborted || asking.signal.reason === "late") this.#show(error.message, "bad");
      return null;
    } finally {
      clearTimeout(timer);
    }
  }

  #makeRow({ source, name, model }) {
    const [row, button] = [element("li", ""), Object.assign(element("button", ""), { type: "button" })];
    const address = source.replace("onvif://", "");
    button.append(element("strong", name || model || "Camera"), element("span", [address, name && model].filter(Boolean).join(" · ")));
    button.onclick = () => {
      this.fields.address.value = source;
      this.#forget();
      this.onChoose(name || model);
      this.fields.username.focus();
    };
    row.append(button);
    return row;
  }

  #showPicture({ picture, width, height }) {
    this.#show(`Connected · ${width} × ${height}`, "picture");
    Object.assign(this.parts.picture, { src: `data:image/jpeg;base64,${picture}`, hidden: false });
  }

  #showCause({ cause, problem }) {
    const { parts, fields } = this;
    const hasNoLogin = !this.#isKept && !fields.username.value && !fields.address.value.includes("@");
    this.#show(cause === "login" && hasNoLogin ? "The camera wants a user name and a password." : problem, "bad");
    const [name, words] = REMEDIES[cause] ?? [];
    if (!name || (name === "trusting" && fields.trusting.checked)) return;
    if (name === "trusting") parts.news.append(" Accept it only on a network that you trust.");
    Object.assign(parts.remedy, { textContent: words, hidden: false });
    parts.remedy.onclick = () => {
      fields[name].checked = !fields[name].checked;
      parts.try.focus();
      this.try();
    };
  }

  #show(news, tone = "") {
    const { screen, picture, found, remedy } = this.parts;
    screen.dataset.tone = tone;
    setText(this.parts.news, news);
    picture.removeAttribute("src");
    picture.hidden = remedy.hidden = true;
    found.replaceChildren();
  }

  /** What was shown is not of the camera that the fields now name. */
  #forget() {
    const { address, username, password } = this.fields;
    const hasLogin = this.#saved.source?.includes(HIDDEN_LOGIN);
    this.#asking.abort();
    this.#show("The camera's picture will appear here.");
    this.#setOutcome(null);
    username.placeholder = password.placeholder = hasLogin && this.#isKept ? "As saved" : "";
    let hint = "For most cameras, the IP address is enough.";
    if (hasLogin && address.value.trim() !== this.#savedAddress) hint = "The address is new, so type the login again.";
    else if (hasLogin) hint = "To change the login, type both of its parts.";
    setText(this.parts.hint, hint);
  }

  #setOutcome(outcome) {
    this.outcome = outcome;
    this.onChange();
  }
}

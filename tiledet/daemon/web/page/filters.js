// The filters of a view. They live in the address, and offer what the history has as well as what is set up now.

import { get } from "./api.js";
import { setOptions } from "./dom.js";
import { onStatus, status } from "./status.js";

let recorded = []; // each with a camera, a label, and perhaps a zone or a line

export class Filters {
  constructor(form, view) {
    this.fields = [...form.elements].filter((field) => field.name);
    this.view = view;
    form.onchange = () => this.apply();
    onStatus(() => form.offsetParent && !document.activeElement.matches("select") && this.#offer(this.values));
  }

  /** By name. One that chooses nothing is empty. */
  get values() {
    return Object.fromEntries(this.fields.map((field) => [field.name, field.value]));
  }

  /** Go to the address of these values, or of those in the form. */
  apply(changes = {}) {
    location.hash = addressOf(this.view, { ...this.values, ...changes });
  }

  read(address) {
    const values = Object.fromEntries(this.fields.map(({ name }) => [name, address.get(name) ?? ""]));
    for (const field of this.fields) if (field.matches("input")) field.value = values[field.name];
    this.#offer(values);
    get("page/choices").then((answer) => (recorded = answer), () => {}); // what is set up is offered all the same
  }

  #offer(values) {
    const present = status.cameras.flatMap(({ name: camera, zones, lines, labels }) => [
      ...zones.map(({ name }) => ({ camera, zone: name })),
      ...lines.map(({ name }) => ({ camera, line: name })),
      ...labels.map((label) => ({ camera, label })),
    ]);
    for (const field of this.fields.filter((each) => each.matches("select"))) {
      const isOffered = ({ camera }) => field.name === "camera" || !values.camera || camera === values.camera;
      setOptions(field, [...present, ...recorded].filter(isOffered).map((each) => each[field.name]), values[field.name]);
    }
  }
}

export function addressOf(view, values) {
  return `#${new URLSearchParams([["view", view], ...Object.entries(values).filter(([, value]) => value)])}`;
}

/** For a query, whose own ends are left out. */
export const from = (date) => (date - 1) / 1000;
export const upTo = (date) => date / 1000;

// Text for people. Names and labels only ever reach the page as textContent.

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Assigning the same text again would undo the reader's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setItems(list, items) {
  const summary = (nodes) => JSON.stringify([...nodes].map((node) => [node.className, node.textContent]));
  if (summary(list.children) !== summary(items)) list.replaceChildren(...items);
}

export const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const several = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Labels can be in any language, so only the commonest English ones get a plural. */
export function counted(label, count) {
  if (count === 1) return `1 ${label}`;
  if (label === "person") return `${count} people`;
  if (label === "bus") return `${count} buses`;
  return /^(vehicle|animal|car|truck|bicycle|motorcycle|boat|dog|cat|bird|horse|cow)$/.test(label)
    ? several(count, label)
    : `${count} × ${label}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function moment(timestamp) {
  const date = new Date(timestamp * 1000);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" })
    : date.toLocaleDateString([], { day: "numeric", month: "short" });
}

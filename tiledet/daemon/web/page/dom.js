// Small helpers for the document. Names and labels only ever reach it as textContent.

const TOAST_MS = 8000; // long enough to read a sentence and reach for Undo

export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** The elements below `root` that have a data-part, by that name. */
export function partsOf(root) {
  return Object.fromEntries([...root.querySelectorAll("[data-part]")].map((node) => [node.dataset.part, node]));
}

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** A checkbox that looks like a chip. */
export function makeChoice(text, properties) {
  const choice = element("label", "");
  choice.append(Object.assign(element("input", ""), { type: "checkbox" }, properties), element("span", text));
  return choice;
}

/** Assigning the same text again would undo the reader's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Likewise, and it would take a button from under a finger. One that keeps its `data-key` is changed in place. */
export function setChildren(parent, children) {
  for (const [index, child] of children.entries()) {
    const old = parent.children[index];
    if (old?.isEqualNode(child)) continue;
    if (old?.dataset.key && old.dataset.key === child.dataset.key) {
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      setChildren(old, [...child.children]);
    } else if (old) old.replaceWith(child);
    else parent.append(child);
  }
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

/** Offer `names` after the first option, which stands for all of them. */
export function setOptions(select, names, chosen = select.value) {
  const values = [...new Set([...names, chosen])].filter(Boolean);
  setChildren(select, [select.options[0], ...values.map((name) => new Option(name, name))]);
  select.value = chosen;
}

const toastNode = byId("toast");
let toastTimer;

export const hideToast = () => (toastNode.hidden = true);

/** Whatever lies outside a modal dialog cannot be pressed, so it goes along with the topmost. */
export function moveToast(parent) {
  if (toastNode.parentNode !== parent) parent.append(toastNode);
}

export function toast(text, undo = null) {
  const parts = partsOf(toastNode);
  parts.text.textContent = text;
  parts.undo.hidden = !undo;
  parts.undo.onclick = () => {
    hideToast();
    undo();
  };
  toastNode.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, TOAST_MS);
}

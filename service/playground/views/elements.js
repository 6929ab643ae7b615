// Building the page. Text only ever enters it as text nodes, never as markup.

import { watch } from "../state/store.js";

const DOUBLE_CLICK = 300; // ms, within which a second click is no new wish

export const byId = (id) => document.getElementById(id);

// `amount`, from 0 to 1, is the style sheet's cue for a bar's length or a colour's depth.
export function element(tag, { amount, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (amount !== undefined) made.style.setProperty("--amount", amount);
  made.append(...children);
  return made;
}

// A screen reader speaks a live region again whenever it is set, even to the same words.
export function setText(target, ...parts) {
  const text = parts.map((part) => part.textContent ?? part).join("");
  if (target.textContent !== text) target.replaceChildren(...parts);
}

// Unlike `disabled`, this lets a button keep the keyboard's focus.
export function enable(button, isEnabled) {
  button.ariaDisabled = !isEnabled;
}

let lastPress = -Infinity;

// A double click counts once: by its second half the button may mean something else. The browser's own count of
// clicks is not enough, since it also takes a steady two clicks a second for one long double click.
export function onPress(button, action) {
  button.onclick = ({ detail, timeStamp }) => {
    if (button.ariaDisabled === "true" || (detail > 1 && timeStamp - lastPress < DOUBLE_CLICK)) return;
    lastPress = timeStamp;
    action();
  };
}

export function button(id, action, isPossible) {
  onPress(byId(id), action);
  watch(() => [isPossible()], (can) => enable(byId(id), can));
}

export const fillButtons = (parent, items, fill) => fillChildren(parent, items, () => element("button"), fill);

// One child for each item. They are kept and refilled, so that bars glide and the keyboard's focus stays.
export function fillChildren(parent, items, make, fill) {
  while (parent.children.length < items.length) parent.append(make());
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach((item, index) => fill(parent.children[index], item, index));
}

// The style sheet dims a panel that is waiting. Its note says why a reading failed.
export function showProgress(panel, note, { status, message }, remark = "") {
  panel.ariaBusy = status === "waiting";
  setText(note, message ?? remark);
}

export const percent = (share) => (share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
export const unitOf = (model) => (model.unit === "subword" ? "token" : model.unit);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

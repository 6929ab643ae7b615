// The next letter's bars, and the word suggestions.

import { byId, element, percent, visible } from "./elements.js";

const BARS = 10;
const SPOKEN = { "\n": "new line", " ": "space", "\t": "tab", "": "end of text" };

// The buttons are kept and refilled, so that the bars glide and the keyboard's focus stays.
function buttons(parent, count, make) {
  while (parent.children.length < count) parent.append(make());
  while (parent.children.length > count) parent.lastChild.remove();
  return parent.children;
}

export function showLetters(candidates, write) {
  const shown = candidates.slice(0, BARS);
  const make = () => element("button", {}, element("b"), element("i"), element("span"));
  const bars = buttons(byId("letters"), shown.length, make);
  shown.forEach(({ letter, probability }, index) => {
    const bar = bars[index];
    bar.style.setProperty("--amount", probability / shown[0].probability);
    bar.firstChild.textContent = visible(letter);
    bar.lastChild.textContent = percent(probability);
    bar.ariaLabel = `${SPOKEN[letter] ?? letter}, ${percent(probability)}`;
    bar.onclick = () => write(letter);
  });
}

export function showWords({ words, typed }, write) {
  const chips = buttons(byId("words"), words.length, () => element("button"));
  words.forEach(({ word, probability }, index) => {
    chips[index].replaceChildren(word, element("span", {}, percent(probability)));
    chips[index].onclick = () => write(word.slice(typed.length), true);
  });
}

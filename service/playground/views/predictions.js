// The next letter's bars, and the likely words. Their buttons work only while they are for the text that is shown.

import { seesLetters } from "../client/questions.js";
import { append, wholeText } from "../state/document.js";
import { state, watch } from "../state/store.js";
import { lastLetters, spoken, visible } from "../text/letters.js";
import { byId, element, enable, fillButtons, onPress, percent, setText, showProgress } from "./elements.js";

const BARS = 10;
const TAIL = 60; // letters

export function showPredictions() {
  watch(() => [state.model], (model) => (byId("predicting").hidden = model !== null && !seesLetters(model)));
  watch(() => [wholeText()], showTail);
  watch(() => [state.letters], showLetters);
  watch(() => [state.words], showWords);
}

// On a phone the text itself is off the screen.
function showTail(text) {
  setText(byId("tail").firstChild, lastLetters(text, TAIL).replaceAll("\n", visible("\n")));
}

function showLetters(reading) {
  const candidates = reading.reply?.slice(0, BARS) ?? [];
  showProgress(byId("letters"), byId("letters-note"), reading);
  fillButtons(byId("letters"), candidates, (bar, { letter, probability }) => {
    const endsText = letter === "";
    if (!bar.firstChild) bar.append(element("b"), element("i"), element("small"));
    bar.style.setProperty("--amount", probability / candidates[0].probability);
    bar.firstChild.textContent = endsText ? "end" : visible(letter);
    bar.firstChild.className = [...bar.firstChild.textContent].length > 2 ? "named" : "";
    bar.lastChild.textContent = percent(probability);
    bar.ariaLabel = `${endsText ? "end of text" : spoken(letter)}, ${percent(probability)}`;
    enable(bar, reading.status === "ready" && !endsText);
    onPress(bar, () => append(letter));
  });
}

function showWords(reading) {
  const words = reading.reply ?? [];
  const isEmpty = reading.status === "ready" && !words.length;
  showProgress(byId("words"), byId("words-note"), reading, isEmpty ? "No word is likely here." : "");
  fillButtons(byId("words"), words, (chip, { gap, typed, rest, probability }) => {
    const before = element("span", {}, visible(gap + typed));
    chip.replaceChildren(before, rest, element("small", {}, percent(probability)));
    chip.ariaLabel = `${typed}${rest}, ${percent(probability)}`;
    enable(chip, reading.status === "ready");
    onPress(chip, () => append(gap + rest));
  });
}

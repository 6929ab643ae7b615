// The next letter's bars, and the likely words and lines. Their buttons work only for the text that is shown.

import { hasWords, seesLetters } from "../client/questions.js";
import { append, replaceLastLine, wholeText } from "../state/document.js";
import { state, watch } from "../state/store.js";
import { lastLetters, spoken, visible } from "../text/letters.js";
import { byId, element, enable, fillButtons, onPress, percent, setText, showProgress } from "./elements.js";

const BARS = 10;
const TAIL = 60; // letters

// The bar that was clicked last, the text that it made, and how many more clicks on it wait for the model.
let streak = null;

export function showPredictions() {
  watch(() => [state.model], showPanels);
  watch(() => [wholeText()], showTail);
  watch(() => [state.letters], showLetters);
  watch(() => [state.words], showWords);
  watch(() => [state.lines], showLines);
}

function showPanels(model) {
  if (!model) return;
  byId("predicting").hidden = !seesLetters(model);
  byId("likely-words").hidden = !hasWords(model);
  byId("likely-lines").hidden = !model.reads_lines;
}

// On a phone the text itself is off the screen.
function showTail(text) {
  setText(byId("tail").firstChild, lastLetters(text, TAIL).replaceAll("\n", visible("\n")));
}

function showLetters(reading) {
  if (streak?.text !== wholeText() || state.writing || reading.status === "failed") streak = null;
  const candidates = reading.reply?.slice(0, BARS) ?? [];
  showProgress(byId("letters"), byId("letters-note"), reading);
  fillButtons(byId("letters"), candidates, (bar, { letter, probability }, rank) => {
    const endsText = letter === "";
    if (!bar.firstChild) bar.append(element("b"), element("i"), element("small"));
    bar.style.setProperty("--amount", probability / candidates[0].probability);
    bar.firstChild.textContent = endsText ? "end" : visible(letter);
    bar.firstChild.className = [...bar.firstChild.textContent].length > 2 ? "named" : "";
    bar.lastChild.textContent = percent(probability);
    bar.ariaLabel = `${endsText ? "end of text" : spoken(letter)}, ${percent(probability)}`;
    enable(bar, reading.status === "ready" ? !endsText : rank === streak?.rank);
    bar.onclick = () => clickBar(rank);
  });
  if (reading.status === "ready" && streak?.waiting) writeLetter(streak.rank, streak.waiting - 1);
}

// Clicking one bar again and again writes a letter for each click, however slow the model is.
function clickBar(rank) {
  if (state.letters.status === "ready") writeLetter(rank, 0);
  else if (rank === streak?.rank) streak.waiting++;
}

function writeLetter(rank, waiting) {
  const letter = state.letters.reply[rank]?.letter;
  streak = letter ? { rank, text: wholeText() + letter, waiting } : null;
  if (letter) append(letter);
}

function showWords(reading) {
  const words = reading.reply ?? [];
  const isEmpty = reading.status === "ready" && !words.length;
  showProgress(byId("words"), byId("words-note"), reading, isEmpty ? "No word is likely here." : "");
  fillButtons(byId("words"), words, (chip, { gap, typed, rest, probability }) => {
    showChoice(chip, reading, visible(gap + typed), rest, probability);
    chip.ariaLabel = `${typed}${rest}, ${percent(probability)}`;
    onPress(chip, () => append(gap + rest));
  });
}

function showLines(reading) {
  const { lines = [], typed, limit_reached: wasCutShort } = reading.reply ?? {};
  const remark = wasCutShort ? "The search stopped early, so it may have missed likelier lines." : "";
  showProgress(byId("lines"), byId("lines-note"), reading, remark);
  fillButtons(byId("lines"), lines, (chip, { line, probability }) => {
    showChoice(chip, reading, typed, line.slice(typed.length), probability);
    chip.ariaLabel = `${line}, ${percent(probability)}`;
    onPress(chip, () => replaceLastLine(line));
  });
}

function showChoice(chip, reading, faint, rest, probability) {
  chip.replaceChildren(element("span", {}, faint), rest, element("small", {}, percent(probability)));
  enable(chip, reading.status === "ready");
}

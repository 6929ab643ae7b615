// The text as it was typed and written, coloured by surprise, with the service's changes marked where they are.

import { step, wholeText } from "../state/document.js";
import { state, watch } from "../state/store.js";
import { sharedEnds } from "../text/comparing.js";
import { quoted, visible } from "../text/letters.js";
import { marksOf, standIns } from "../text/marks.js";
import { byId, element, setText } from "./elements.js";

const MOST_SURPRISE = { letter: 8, subword: 16, word: 16 }; // bits, for the deepest colour
const MOST_NAMED = 6; // changes, in the note
const NEAR_THE_END = 8; // pixels

const view = byId("text");

export function showText() {
  watch(() => [wholeText(), step().prompt.length, state.surprise.reply, state.model], keepingPlace(show));
  watch(() => [step()], scrollToEnd);
  watch(() => [state.surprise], keepingPlace(showNote));
}

// A reader who has scrolled up stays there, and one at the end follows it.
function keepingPlace(draw) {
  return (...values) => {
    const follows = view.scrollHeight - view.scrollTop - view.clientHeight < NEAR_THE_END;
    draw(...values);
    if (follows) scrollToEnd();
  };
}

function show(text, promptLength, scored, model) {
  const [prompt, written] = [element("b"), element("span")];
  let from = 0;
  for (const mark of marksThatHold(text, scored?.model === model ? scored : null)) {
    const border = Math.max(from, Math.min(promptLength, mark.end)); // a token may lie across it
    if (from < border) prompt.append(piece(text.slice(from, border), mark, model));
    if (border < mark.end) written.append(piece(text.slice(border, mark.end), mark, model));
    from = mark.end;
  }
  view.replaceChildren(prompt, written);
}

function scrollToEnd() {
  view.scrollTop = view.scrollHeight;
}

// Surprise depends only on what comes before, so an older score holds as far as its text is this one.
function marksThatHold(text, scored) {
  const shared = scored ? sharedEnds(scored.text, text).start : 0;
  const marks = scored ? [{ end: scored.start }, ...marksOf(scored)] : [];
  return [...marks.filter(({ end }) => end <= shared), { end: text.length }];
}

function piece(text, { bits, readAs }, model) {
  if (readAs !== undefined) {
    const title = readAs ? `Read as ${quoted(readAs)}` : "Left out";
    const mark = element(readAs ? "mark" : "del", { title }, text);
    if (text === "\n" || visible(text).startsWith("U+")) mark.dataset.sign = visible(text);
    return mark;
  }
  if (typeof bits !== "number") return text;
  const amount = Math.min(1, bits / MOST_SURPRISE[model.unit]);
  return element("span", { amount, title: `${bits.toFixed(1)} bits` }, text);
}

function showNote({ status, message, reply }) {
  view.ariaBusy = status === "waiting";
  if (status !== "waiting") setText(byId("changes"), ...(reply ? describe(reply.changes) : [message]));
}

function describe(changes) {
  const all = [...standIns(changes)];
  const key = (letter) => element("kbd", {}, visible(letter));
  const leftOut = all.filter(([, readAs]) => !readAs).map(([typed]) => [key(typed)]);
  const replaced = all.filter(([, readAs]) => readAs).map(([typed, readAs]) => [key(typed), " as ", key(readAs)]);
  return [...sentence("The model skips what it does not know: ", leftOut), ...sentence("The model reads ", replaced)];
}

function sentence(opening, items) {
  if (!items.length) return [];
  const named = items.slice(0, MOST_NAMED).flatMap((item, index) => (index ? [", ", ...item] : item));
  return [opening, ...named, items.length > MOST_NAMED ? ` and ${items.length - MOST_NAMED} more. ` : ". "];
}

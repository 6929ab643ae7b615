// The likeliest words: those that finish what is being typed, and those that follow a space or a new line.

import { post } from "./api.js";
import { hasWords, inStrides, nextLetters } from "./questions.js";

const SHOWN = 6;
const LONGEST_GAP = 2; // a blank line
const WORTH_A_SEARCH = 0.01;
const WORTH_SHOWING = 0.001;
const IN_WORD = /[\p{L}\p{M}\p{Nd}'’]/u;

// Choosing a word adds its `gap` and its `rest`, and `probability` is that of both. `typed` is there already.
export async function likelyWords(signal, model, text) {
  if (!hasWords(model)) return [];
  const blanks = model.reads_lines ? [" "] : [" ", "\n"];
  const found = [];
  let [gap, reach] = ["", 1];
  while (gap.length <= LONGEST_GAP && reach > WORTH_A_SEARCH) {
    const letters = await nextLetters(signal, model, text + gap);
    const inWords = letters.filter(({ letter }) => IN_WORD.test(letter));
    if (reach * inWords.reduce((sum, { probability }) => sum + probability, 0) > WORTH_A_SEARCH) {
      const request = { ...inStrides(model), prompt: text + gap, count: SHOWN + 1 }; // one may be what was typed
      const reply = await post("complete-word", request, signal);
      const joint = gap ? { gap, typed: "" } : jointWith(text, reply);
      for (const { word, probability } of joint ? reply.words : []) {
        found.push({ ...joint, rest: word.slice(reply.typed.length), probability: reach * probability });
      }
    }
    const blank = letters.find(({ letter }) => blanks.includes(letter));
    if (!blank) break;
    gap += blank.letter;
    reach *= blank.probability;
  }
  const words = found.filter(({ rest, probability }) => probability >= WORTH_SHOWING && /[\p{L}\p{N}]/u.test(rest));
  return words.sort((one, other) => other.probability - one.probability).slice(0, SHOWN);
}

// How a word joins the text as the user typed it, which may not be the text that the model read.
// After a letter that the model skipped, a new word needs a space, and an unfinished word cannot go on.
function jointWith(text, { typed, prompt_changes: { skipped } }) {
  if (skipped.some((letter) => letter.trim() && text.endsWith(letter))) return typed ? null : { gap: " ", typed };
  const letters = [...text];
  const ownWord = letters.slice(letters.findLastIndex((letter) => !IN_WORD.test(letter)) + 1).join("");
  return { gap: "", typed: typed && ownWord };
}

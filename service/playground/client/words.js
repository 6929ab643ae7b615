// The likeliest words: those that finish what is being typed, and those that follow a space or a new line.

import { post } from "./api.js";
import { inStrides, nextLetters } from "./questions.js";

const SHOWN = 6;
const LONGEST_GAP = 2; // a blank line
const WORTH_A_SEARCH = 0.01;

// Choosing a word adds its `gap` and its `rest`, and `probability` is that of both. `typed` is there already.
export async function likelyWords(signal, model, text) {
  const blanks = model.reads_lines ? [" "] : [" ", "\n"];
  const found = [];
  let [gap, reach] = ["", 1];
  while (gap.length <= LONGEST_GAP && reach > WORTH_A_SEARCH) {
    const letters = await nextLetters(signal, model, text + gap);
    const inWords = letters.filter(({ letter }) => /[\p{L}\p{M}'’]/u.test(letter));
    if (reach * inWords.reduce((sum, { probability }) => sum + probability, 0) > WORTH_A_SEARCH) {
      const request = { ...inStrides(model), prompt: text + gap, count: SHOWN + 1 }; // one may be what was typed
      const { words, typed } = await post("complete-word", request, signal);
      for (const { word, probability } of words) {
        found.push({ gap, typed, rest: word.slice(typed.length), probability: reach * probability });
      }
    }
    const blank = letters.find(({ letter }) => blanks.includes(letter));
    if (!blank) break;
    gap += blank.letter;
    reach *= blank.probability;
  }
  const words = found.filter(({ rest }) => /\p{L}/u.test(rest));
  return words.sort((one, other) => other.probability - one.probability).slice(0, SHOWN);
}

// Where a scored text's tokens, and the service's changes to it, lie in the text as it was typed.

// Pieces that follow each other from `start`. Each has its `end` in the text, and either `bits` of surprise or
// `readAs`, what the model read in its place.
export function marksOf({ model, text, start, tokens, logprobs, changes }) {
  const parts = splitAtChanges(text.slice(start), changes, model.unit);
  const spans = tokenSpans(parts.map(({ typed, readAs }) => readAs ?? typed).join(""), tokens, logprobs, model.unit);
  const marks = [];
  let [inTyped, inRead, next] = [start, 0, 0];
  for (const { typed, readAs } of parts) {
    const readEnd = inRead + (readAs ?? typed).length;
    if (readAs !== undefined) marks.push({ end: inTyped + typed.length, readAs });
    for (let from = inRead; readAs === undefined && from < readEnd; ) {
      while (spans[next].end <= from) next++;
      from = Math.min(spans[next].end, readEnd);
      marks.push({ end: inTyped + from - inRead, bits: spans[next].bits });
    }
    inTyped += typed.length;
    inRead = readEnd;
  }
  return marks;
}

// What the model read in place of each letter or word that it lacks. It is "" for one that was left out.
export function standIns({ replaced, skipped }) {
  return new Map([...skipped.map((typed) => [typed, ""]), ...Object.entries(replaced)]);
}

function splitAtChanges(text, changes, unit) {
  const readAs = standIns(changes);
  if (!readAs.size) return [{ typed: text }];
  const longestFirst = [...readAs.keys()].sort((one, other) => other.length - one.length);
  const patterns = longestFirst.map(unit === "word" ? wholeWord : literally);
  const parts = text.split(new RegExp(`(${patterns.join("|")})`, "u"));
  return parts.map((typed, index) => (index % 2 ? { typed, readAs: readAs.get(typed) } : { typed }));
}

const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

function wholeWord(word) {
  const isPunctuation = !/[\p{L}\p{N}]/u.test(word);
  return isPunctuation ? literally(word) : `(?<![\\p{L}\\p{N}])${literally(word)}(?![\\p{L}\\p{N}])`;
}

// Spans that cover `read`. A token that holds only part of a character gives its bits to the one that completes it.
// What looks like a lone space before such a character may hold most of it, so the two share a span.
function tokenSpans(read, tokens, logprobs, unit) {
  const spans = [];
  let [end, bits] = [0, null];
  tokens.forEach((token, index) => {
    if (logprobs[index] !== null) bits -= logprobs[index] / Math.LN2;
    const length = lengthAt(read, end, token);
    if (!length) return;
    end += length;
    if (unit === "subword" && token === " " && read.codePointAt(end) > 0x7f) return;
    spans.push({ end, bits });
    bits = null;
  });
  return [...spans, { end: read.length, bits: null }];
}

const SLACK = 16; // letters that are searched for a token

// Some tokenizers change the case, or the spaces between words. A token that cannot be found has no length.
function lengthAt(read, from, token) {
  if (read.startsWith(token, from)) return token.length;
  const word = token.trim().toLowerCase();
  const at = read.slice(from, from + word.length + SLACK).toLowerCase().indexOf(word);
  return at < 0 ? 0 : at + word.length;
}

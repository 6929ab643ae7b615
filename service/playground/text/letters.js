// Letters for the eye and for the ear, including those that print nothing.

const SIGNS = { "\n": "¶", " ": "␣", "\t": "→" };
const NAMES = { "\n": "new line", " ": "space", "\t": "tab" };
const UNPRINTED = /[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

const codeOf = (letter) => `U+${letter.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

export function visible(text) {
  return text.replace(UNPRINTED, (letter) => SIGNS[letter] ?? codeOf(letter)).replace(/^\p{M}/u, "◌$&");
}

export const spoken = (text) => (text.length === 1 && NAMES[text]) || visible(text);
export const quoted = (text) => (text.length === 1 && NAMES[text] ? `a ${NAMES[text]}` : `“${visible(text)}”`);
export const lastLine = (text) => text.slice(text.lastIndexOf("\n") + 1);
export const lastLetters = (text, count) => [...text.slice(-2 * count)].slice(-count).join("");

// Building the page. Text only ever enters it as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

// `amount`, from 0 to 1, is the style sheet's cue for a bar's length or a colour's depth.
export function element(tag, { amount, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (amount !== undefined) made.style.setProperty("--amount", amount);
  made.append(...children);
  return made;
}

export const percent = (share) => (share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
export const visible = (letter) => ({ "\n": "¶", " ": "␣", "\t": "→", "": "∎" })[letter] ?? letter;

// The prompt, with Undo and Redo.

import { canRedo, canUndo, redo, step, type, undo } from "../state/document.js";
import { write } from "../state/runs.js";
import { state, watch } from "../state/store.js";
import { sharedEnds } from "../text/comparing.js";
import { byId, enable } from "./elements.js";

const editor = byId("prompt");

export function showEditor() {
  if (editor.value) type(editor.value); // typed before the scripts had loaded
  watch(() => [step().prompt], showPrompt);
  watch(() => [state.model?.reads_lines], showPlaceholder);
  watch(() => [canUndo()], (can) => enable(byId("undo"), can));
  watch(() => [canRedo()], (can) => enable(byId("redo"), can));

  editor.oninput = () => type(editor.value);
  document.onbeforeinput = takeOverUndo;
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  document.onkeydown = shortcut;
}

// The caret goes to the end of what changed.
function showPrompt(prompt) {
  if (editor.value === prompt) return;
  const { end } = sharedEnds(editor.value, prompt);
  editor.value = prompt;
  editor.setSelectionRange(prompt.length - end, prompt.length - end);
  if (!end) editor.scrollTop = editor.scrollHeight;
}

function showPlaceholder(readsLines) {
  editor.placeholder = readsLines ? "Type how each sample begins, or nothing" : "Type the start of a text";
}

// From a menu or a phone's gesture. The browser's own history knows nothing of what the model wrote. It also spans
// all fields, so that Undo in one of them would go on to change another.
function takeOverUndo(event) {
  const action = { historyUndo: undo, historyRedo: redo }[event.inputType];
  if (!action) return;
  const field = document.activeElement;
  if (field === editor || field !== event.target) event.preventDefault();
  if (field === editor) action();
}

function shortcut(event) {
  if (!(event.ctrlKey || event.metaKey) || event.altKey) return;
  const hasOwnUndo = event.target.matches("#seed, #pattern, #key");
  const history = hasOwnUndo ? {} : { z: event.shiftKey ? redo : undo, y: redo };
  const action = { enter: write, ...history }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

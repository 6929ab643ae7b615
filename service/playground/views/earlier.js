// The earlier runs of every tab, and the texts that other visits ended on.

import { newestFirst } from "../state/archive.js";
import { isOpening } from "../state/connection.js";
import { edit, step } from "../state/document.js";
import { forget } from "../state/saving.js";
import { state, watch } from "../state/store.js";
import { lastLetters, lastLine } from "../text/letters.js";
import { describeOutcome, describeSettings } from "./describing.js";
import { button, byId, element, fillButtons, onPress } from "./elements.js";

const PROMPT_SHOWN = 30; // letters, in a run's line
const TEXT_SHOWN = 300;
const QUESTION = "Forget the earlier runs of every tab, and all that Undo remembers here?";

export function showEarlier() {
  watch(() => [state.model, ...Object.values(state.archive).filter(isListed)], (_, ...entries) => show(entries));
  button("forget", () => confirm(QUESTION) && forget(), () => !state.writing);
}

// A draft that ends in a run is listed as that run.
function isListed({ id, step: draft }) {
  if (!draft) return id !== step().runId;
  return !draft.runId && !isOpening(draft.prompt) && draft.prompt !== step().prompt;
}

function show(entries) {
  byId("earlier").hidden = !entries.length;
  fillButtons(byId("runs"), newestFirst(entries), (line, entry) => {
    const [prompt, run] = entry.step ? [entry.step.prompt, null] : [entry.request.prompt, entry];
    line.replaceChildren(...(run ? runParts(run) : draftParts(prompt)));
    onPress(line, () => {
      edit(prompt, run);
      byId("text").focus();
    });
  });
}

function runParts(run) {
  const { request, samples } = run;
  const written = samples.map(({ text }) => text).join(` · ${lastLine(request.prompt)}`);
  const prompt = element("b", {}, lastLetters(request.prompt, PROMPT_SHOWN));
  return [
    element("span", {}, prompt, written.slice(0, TEXT_SHOWN)),
    element("small", {}, `${describeOutcome(run)}, ${describeSettings(request)}`),
  ];
}

function draftParts(prompt) {
  const excerpt = element("span", {}, element("b", {}, prompt.slice(0, TEXT_SHOWN)));
  return [excerpt, element("small", {}, "Typed in another tab, or on an earlier visit")];
}

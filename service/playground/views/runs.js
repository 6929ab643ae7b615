// The buttons that write, and the shown run's status and settings.

import { archivedRun } from "../state/archive.js";
import { append, shownRun, step, writtenAt } from "../state/document.js";
import { canReplay, canWrite, replay, stop, useSettings, write } from "../state/runs.js";
import { state, watch } from "../state/store.js";
import { describeOutcome, describeSettings } from "./describing.js";
import { button, byId, setText } from "./elements.js";

export function showRuns() {
  // Stop is a button of its own: one that came just too late would otherwise start another run.
  button("write", write, canWrite);
  button("stop", stop, () => state.writing !== null);
  button("replay", replay, canReplay);
  button("keep", () => append(""), () => !state.writing && writtenAt(step()) !== "");
  button("use-settings", useSettings, () => shownRun() !== null);

  watch(() => [status()], (text) => setText(byId("status"), text));
  watch(() => [shownRun()?.request], showSettingsUsed);
}

function status() {
  if (state.writing) return "Writing…";
  if (shownRun()) return describeOutcome(shownRun());
  const before = state.steps[state.at - 1];
  if (!before || step().prompt.includes(writtenAt(before))) return "";
  return archivedRun(before.runId)
    ? "What was written is kept under Earlier runs. Undo brings it back."
    : "Undo brings back what was written.";
}

function showSettingsUsed(request) {
  byId("used").hidden = !request;
  if (request) setText(byId("used").firstElementChild, `Written with ${describeSettings(request)}.`);
}

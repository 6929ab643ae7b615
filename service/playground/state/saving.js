// What outlives the page. A tab reloads its own text, with its history. A new tab starts from the newest text.

import { archivedRun, archiveDraft, archiveRun, clearArchive, drafts, openArchive } from "./archive.js";
import { forgetHistory, runsOf, shownRun, step } from "./document.js";
import { NAME, OWN, read, share, SHARED, write } from "./storage.js";
import { state, update, watch } from "./store.js";

const PAUSE = 300; // ms

export function restore() {
  openArchive();
  const { steps, at, runs, ...chosen } = read(SHARED, NAME) ?? {};
  if (steps) adopt(steps[at], runs, chosen);
  update(read(OWN, NAME) ?? { ...chosen, ...documentOf(steps?.[at] ?? drafts()[0]?.step) });
  for (const run of Object.values(state.runs)) if (run.status === "writing") run.status = "failed";
}

// The shared storage is written only for what changed in this tab, or an idle tab would undo another's Forget.
export function keepSaved() {
  saveOnChange(() => [state.steps, state.at, state.runs, state.settings, state.modelName], saveTab);
  saveOnChange(() => [state.settings, state.modelName], () => share(NAME, choices()));
  saveOnChange(() => [step()], () => archiveDraft(step()));
  addEventListener("pagehide", () => state.runs[state.writing] && archiveRun(state.runs[state.writing]));
}

// What is on the screen stays.
export function forget() {
  forgetHistory();
  clearArchive();
  if (shownRun()) archiveRun(shownRun());
  archiveDraft(step());
}

const choices = () => ({ settings: state.settings, modelName: state.modelName });

function saveOnChange(select, save) {
  let [timer, hasBegun] = [null, false];
  const flush = () => {
    if (timer === null) return;
    clearTimeout(timer);
    timer = null;
    save();
  };
  watch(select, () => {
    if (hasBegun) timer ??= setTimeout(flush, PAUSE);
    hasBegun = true;
  });
  addEventListener("pagehide", flush);
  document.addEventListener("visibilitychange", flush);
}

// Where the history does not fit, the text alone may.
function saveTab() {
  const save = (steps, at) => write(OWN, NAME, { steps, at, runs: runsOf(steps, state.runs), ...choices() });
  update({ isSaved: save(state.steps, state.at) || save([step()], 0) });
}

function documentOf(step) {
  if (!step) return {};
  const run = archivedRun(step.runId);
  return run ? { steps: [step], runs: { [run.id]: run } } : { steps: [{ ...step, runId: null, sample: 0 }] };
}

// Version 0.2 kept the text and the runs under the key that now holds only the settings.
function adopt(step, runs, chosen) {
  share(NAME, chosen);
  Object.values(runs).forEach(archiveRun);
  archiveDraft(step);
}

// Writing. A run keeps its own request, samples and status: "writing", "done", "stopped" or "failed".

import { stream } from "../client/api.js";
import { archiveRun, newId } from "./archive.js";
import { checkConnection, chooseModel } from "./connection.js";
import { edit, shownRun, step } from "./document.js";
import { isSeed, newRequest, requestAgain, settingsOf } from "./requests.js";
import { state, update, watch } from "./store.js";

let stopper = new AbortController();

export const canWrite = () => state.connection === "ready" && !state.writing;
export const canReplay = () => canWrite() && shownRun()?.fingerprint === state.model.fingerprint;
export const stop = () => stopper.abort();

export function write() {
  if (!canWrite()) return;
  if (isSeed(state.settings.seed)) perform(newRequest());
  else update({ problem: "The seed must be a whole number of up to 15 digits." });
}

export function replay() {
  if (canReplay()) perform({ ...requestAgain(shownRun()), model: state.model.name });
}

// Afterwards Write gives the shown run's text again.
export function useSettings() {
  const { request } = shownRun();
  update({ settings: { ...state.settings, ...settingsOf(request) }, problem: "" });
  if (state.modelNames.includes(request.model)) chooseModel(request.model);
}

async function perform(request) {
  const { signal } = (stopper = new AbortController());
  const { fingerprint } = state.model;
  const began = performance.now();
  const samples = Array.from({ length: request.n ?? 1 }, () => ({ text: "" }));
  let run = { id: newId(), request, fingerprint, samples, status: "writing" };
  update({ writing: run.id, problem: "" });
  try {
    for await (const events of stream("generate", request, signal)) {
      run = events.reduce(withEvent, run);
      record(run);
    }
    record({ ...run, status: "done", milliseconds: performance.now() - began });
  } catch (error) {
    if (state.runs[run.id]) record({ ...run, status: signal.aborted ? "stopped" : "failed" });
    if (!signal.aborted) report(error);
  } finally {
    if (state.runs[run.id]) archiveRun(state.runs[run.id]);
    update({ writing: null });
  }
}

function withEvent(run, event) {
  if (event.usage) {
    const endings = event.samples ?? [event];
    const samples = endings.map(({ seed, finish_reason: ending }, index) => ({ ...run.samples[index], seed, ending }));
    return { ...run, samples };
  }
  const index = event.index ?? 0;
  const sample = { text: run.samples[index].text + event.text, tokens: event.completion_tokens };
  return { ...run, samples: run.samples.with(index, sample) };
}

// A run enters the document with its first text, so one that is refused displaces nothing.
function record(run) {
  if (state.runs[run.id]) update({ runs: { ...state.runs, [run.id]: run } });
  else edit(run.request.prompt, run);
}

function report(error) {
  update({ problem: error.message.replace(/^Novel:/, "Only new ones:") });
  checkConnection();
}

// Typing, or going to another step, stops the run. What it wrote is kept.
watch(
  () => [step()],
  ({ runId }) => {
    if (state.writing && runId !== state.writing) stop();
  },
);

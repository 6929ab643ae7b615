// The text: a prompt, and a sample that a run wrote after it. Each change is a step that can be undone.

import { sharedEnds } from "../text/comparing.js";
import { state, update } from "./store.js";

const MOST_STEPS = 1000;
const MOST_LETTERS = 1_000_000; // in all the steps' prompts, so that they fit the browser's storage
const FEWEST_STEPS = 20; // that are kept however long they are
const TYPING_PAUSE = 1000; // ms, after which typing begins another step

export const step = () => state.steps[state.at];
export const shownRun = () => state.runs[step().runId] ?? null;
export const writtenAt = ({ runId, sample }) => state.runs[runId]?.samples[sample]?.text ?? "";
export const wholeText = () => step().prompt + writtenAt(step());
export const canUndo = () => state.at > 0;
export const canRedo = () => state.at < state.steps.length - 1;

export function undo() {
  if (canUndo()) update({ at: state.at - 1, problem: "" });
}

export function redo() {
  if (canRedo()) update({ at: state.at + 1, problem: "" });
}

// Steps that were undone stay in the history, so that Undo still reaches them.
export function edit(prompt, run = null) {
  const before = canRedo() ? [...state.steps, step()] : state.steps;
  const steps = newest([...before, { prompt, runId: run?.id ?? null, sample: 0 }]);
  const runs = runsOf(steps, run ? { ...state.runs, [run.id]: run } : state.runs);
  update({ steps, at: steps.length - 1, runs, problem: "" });
}

// What was written becomes part of the prompt.
export const append = (text) => edit(wholeText() + text);

export function replaceLastLine(line) {
  const text = wholeText();
  edit(text.slice(0, text.lastIndexOf("\n") + 1) + line);
}

export const chooseSample = (sample) => amend({ sample });

let typing = null;

// Keys in a row make one step while they all add text, or all delete it.
export function type(prompt) {
  const kind = kindOfChange(step().prompt, prompt);
  const goesOn = typing?.step === step() && typing.kind === kind && performance.now() - typing.time < TYPING_PAUSE;
  if (goesOn && kind !== "replacing" && !canRedo()) amend({ prompt });
  else edit(prompt);
  typing = { step: step(), kind, time: performance.now() };
}

export function forgetHistory() {
  update({ steps: [step()], at: 0, runs: runsOf([step()], state.runs) });
}

export function runsOf(steps, runs) {
  return Object.fromEntries(steps.filter(({ runId }) => runId).map(({ runId }) => [runId, runs[runId]]));
}

function amend(changes) {
  update({ steps: state.steps.with(state.at, { ...step(), ...changes }), problem: "" });
}

function kindOfChange(before, after) {
  const { start, end } = sharedEnds(before, after);
  if (start + end === before.length) return "adding";
  return start + end === after.length ? "deleting" : "replacing";
}

function newest(steps) {
  let letters = 0;
  const lastDropped = steps.findLastIndex(({ prompt }, index) => {
    const count = steps.length - index;
    letters += prompt.length;
    return count > MOST_STEPS || (count > FEWEST_STEPS && letters > MOST_LETTERS);
  });
  return steps.slice(lastDropped + 1);
}

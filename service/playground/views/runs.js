// The buttons that write, the shown run's status and curl command, and the earlier runs.

import { asCurl } from "../client/api.js";
import { append, edit, forgetHistory, shownRun, step, writtenAt } from "../state/document.js";
import { isSeed, newRequest, requestAgain } from "../state/requests.js";
import { canReplay, canWrite, replay, stop, write } from "../state/runs.js";
import { state, watch } from "../state/store.js";
import { lastLetters, lastLine } from "../text/letters.js";
import { byId, counted, element, enable, fillButtons, onPress, setText } from "./elements.js";

const PROMPT_SHOWN = 30; // letters, in an earlier run's line
const WRITTEN_SHOWN = 300;

export function showRuns() {
  // Stop is a button of its own: one that came just too late would otherwise start another run.
  button("write", write, canWrite);
  button("stop", stop, () => state.writing !== null);
  button("replay", replay, canReplay);
  button("keep", () => append(""), () => !state.writing && writtenAt(step()) !== "");
  button("curl", copyAsCurl, hasRequest);

  watch(() => [status()], (text) => setText(byId("status"), text));
  watch(() => [step(), shownRun() ?? state.settings], () => (byId("command").hidden = true));
  watch(() => [state.model, ...earlierRuns()], showEarlier);
  onPress(byId("forget"), () => confirm("Forget the earlier runs, and all that Undo remembers?") && forgetHistory());
}

function button(id, action, isPossible) {
  onPress(byId(id), action);
  watch(() => [isPossible()], (can) => enable(byId(id), can));
}

function status() {
  if (state.writing) return "Writing…";
  if (shownRun()) return describe(shownRun());
  const before = state.steps[state.at - 1];
  const wasPutAside = before && !step().prompt.includes(writtenAt(before));
  return wasPutAside ? "What was written is kept under Earlier runs. Undo brings it back." : "";
}

function describe({ request, samples, status, milliseconds, fingerprint }) {
  const begun = status === "done" ? samples : samples.filter(({ text }) => text);
  const amount = request.n ? counted(begun.length, "sample") : counted([...samples[0].text].length, "letter");
  const outcome = {
    done: `${amount} in ${Math.round(milliseconds).toLocaleString("en")} ms`,
    stopped: `Stopped after ${amount}`,
    failed: `Cut short after ${amount}`,
  };
  const isOtherModel = state.model && fingerprint !== state.model.fingerprint;
  const author = request.model === state.modelName ? `an earlier ${request.model}` : request.model;
  return `${outcome[status]}${isOtherModel ? ` by ${author}` : ""}, seed ${request.seed}`;
}

function hasRequest() {
  return !state.writing && (shownRun() !== null || (state.model !== null && isSeed(state.settings.seed)));
}

async function copyAsCurl() {
  const command = byId("command");
  command.textContent = asCurl("generate", shownRun() ? requestAgain(shownRun()) : newRequest());
  command.hidden = false;
  getSelection().selectAllChildren(command);
  await navigator.clipboard?.writeText(command.textContent).catch(() => {}); // it is selected, to copy by hand
}

function earlierRuns() {
  const others = Object.values(state.runs).filter((run) => run !== shownRun() && run.status !== "writing");
  return others.sort((one, other) => other.id - one.id);
}

function showEarlier() {
  const runs = earlierRuns();
  byId("earlier").hidden = !runs.length;
  fillButtons(byId("runs"), runs, (line, run) => {
    const written = run.samples.map(({ text }) => text).join(`, ${lastLine(run.request.prompt)}`);
    const prompt = element("b", {}, lastLetters(run.request.prompt, PROMPT_SHOWN));
    const excerpt = element("span", {}, prompt, written.slice(0, WRITTEN_SHOWN));
    line.replaceChildren(excerpt, element("small", {}, describe(run)));
    onPress(line, () => {
      edit(run.request.prompt, run);
      byId("text").focus();
    });
  });
}

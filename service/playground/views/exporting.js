// Taking work out of the page: the result as text or as a file, and its request as a curl command.

import { asCurl } from "../client/api.js";
import { shownRun, step, wholeText } from "../state/document.js";
import { isSeed, newRequest, requestAgain } from "../state/requests.js";
import { state, watch } from "../state/store.js";
import { lastLine } from "../text/letters.js";
import { button, byId, element, setText } from "./elements.js";

export function showExporting() {
  const hasResult = () => wholeText() !== "" || shownRun() !== null;
  button("copy", () => copy(result(), shownRun()?.request.n ? "the list" : "the text"), hasResult);
  button("download", download, hasResult);
  button("curl", copyAsCurl, hasRequest);
  watch(() => [step(), shownRun() ?? state.settings], clear);
}

// A list has a sample on each line.
function result() {
  const run = shownRun();
  if (!run?.request.n) return wholeText();
  const lines = run.samples.map(({ text }) => lastLine(run.request.prompt) + text);
  return lines.filter(Boolean).join("\n") + "\n";
}

function download() {
  const { model, seed } = shownRun()?.request ?? {};
  const href = URL.createObjectURL(new Blob([result()], { type: "text/plain;charset=utf-8" }));
  element("a", { href, download: model ? `${model}-${seed}.txt` : "text.txt" }).click();
  URL.revokeObjectURL(href);
}

function hasRequest() {
  return !state.writing && (shownRun() !== null || (state.model !== null && isSeed(state.settings.seed)));
}

function copyAsCurl() {
  const command = byId("command");
  command.textContent = asCurl("generate", shownRun() ? requestAgain(shownRun()) : newRequest());
  command.hidden = false;
  copy(command.textContent, "this command. Paste it into a terminal to get the same text");
}

async function copy(text, what) {
  const isCopied = (await navigator.clipboard?.writeText(text).then(() => true, () => false)) || copyByCommand(text);
  setText(byId("copied"), isCopied ? `Copied ${what}.` : "The browser would not copy it. Select it and copy by hand.");
}

// navigator.clipboard is missing on a page that comes over plain HTTP from another machine, as in a classroom.
function copyByCommand(text) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}

function clear() {
  byId("command").hidden = true;
  setText(byId("copied"));
}

// The page's state: a prompt, and the text written after it. Every panel shows the two together.

import { ApiError, asCurl, call, stream, useKey } from "./api.js";
import { setUpAttention, showAttention } from "./attention.js";
import { byId, element } from "./elements.js";
import { showLetters, showWords } from "./predictions.js";

const INSPECTED_LETTERS = 64;
const MOST_SURPRISE = 6; // bits, for the deepest colour
const TYPING_PAUSE = 60; // ms

const prompt = byId("prompt");
let model = null;
let written = "";
let unknown; // the server's default until the user chooses to skip
let lastRequest = null;
let writing = null; // the running stream's AbortController
let refreshing = new AbortController();
let typingTimer;

const sampling = () => ({ temperature: +byId("temperature").value, top_k: +byId("top-k").value, unknown });

function currentRequest() {
  const seed = byId("seed").value.trim();
  if (seed && !Number.isSafeInteger(+seed)) throw new ApiError({ message: "The seed must be a whole number of up to 15 digits." });
  return { prompt: prompt.value, max_tokens: +byId("length").value, ...sampling(), seed: seed ? +seed : undefined };
}

// Runs an action, and shows its failure in place.
async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    byId("problem").hidden = false;
    byId("problem-text").textContent = error instanceof ApiError ? error.message : `No answer from the service: ${error.message}`;
    byId("skip").hidden = error.code !== "unknown_letter";
    if (error.code === "invalid_api_key") showKeyForm(true);
  }
}

function showKeyForm(shown) {
  byId("key-form").hidden = !shown;
  byId("show-key").ariaExpanded = shown;
  if (shown) byId("key").focus();
}

function showPlainText() {
  byId("text").replaceChildren(element("span", { className: "typed" }, prompt.value), written);
  byId("text").scrollTop = byId("text").scrollHeight;
  byId("keep").disabled = !written;
}

function showSurprise({ tokens, logprobs }) {
  let left = tokens.join("").length;
  const spans = tokens.map((token, index) => {
    const bits = -(logprobs[index] ?? 0) / Math.LN2;
    const className = left > written.length ? "typed" : "";
    left -= token.length;
    return element("span", { className, amount: Math.min(1, bits / MOST_SURPRISE), title: `${bits.toFixed(1)} bits` }, token);
  });
  byId("text").replaceChildren(...spans);
}

async function refresh() {
  refreshing.abort();
  const { signal } = (refreshing = new AbortController());
  const text = prompt.value + written;
  const tail = [...text].slice(-INSPECTED_LETTERS).join("");
  const stride = model.limits.max_stride; // for the hints, which should keep up with typing
  await Promise.all([
    call("next-letter", { prompt: text, ...sampling() }, signal).then((reply) => showLetters(reply.candidates, append)),
    call("complete-word", { prompt: text, count: 6, unknown, stride }, signal).then((reply) => showWords(reply, append)),
    call("score", { text, unknown, stride }, signal).then(showSurprise),
  ]);
  showAttention(await call("inspect", { prompt: tail, unknown }, signal));
}

function changed() {
  writing?.abort();
  refreshing.abort();
  byId("problem").hidden = byId("command").hidden = true;
  showPlainText();
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => attempt(model ? refresh : start), TYPING_PAUSE);
}

function append(text, endsWord = false) {
  const space = endsWord && (model.vocabulary?.includes(" ") ?? true) ? " " : "";
  prompt.value += written + text + space;
  prompt.scrollTop = prompt.scrollHeight;
  written = "";
  changed();
}

async function write(request) {
  written = "";
  changed();
  clearTimeout(typingTimer);
  const { signal } = (writing = new AbortController());
  byId("write").textContent = "Stop";
  const began = performance.now();
  try {
    for await (const event of stream("generate", request, signal)) {
      written += event.text ?? "";
      showPlainText();
      if (!event.usage) continue;
      lastRequest = { ...request, seed: event.seed };
      byId("replay").disabled = false;
      byId("status").textContent = `${[...written].length} letters in ${Math.round(performance.now() - began)} ms, seed ${event.seed}`;
    }
  } finally {
    if (writing?.signal === signal) {
      writing = null;
      byId("write").textContent = "Write";
    }
  }
  await refresh();
}

async function copyAsCurl() {
  const request = currentRequest();
  if (written && lastRequest) request.seed ??= lastRequest.seed;
  const command = byId("command");
  command.textContent = asCurl("generate", request);
  command.hidden = false;
  getSelection().selectAllChildren(command);
  await navigator.clipboard?.writeText(command.textContent).catch(() => {}); // it is selected, to copy by hand
}

function showSettings() {
  byId("temperature-value").value = +byId("temperature").value || "greedy";
  byId("top-k-value").value = +byId("top-k").value || "all";
  byId("length-value").value = byId("length").value;
}

async function start() {
  model = await call("model");
  const facts = [model.name, `${model.parameters.toLocaleString("en")} parameters`, `window ${model.window}`];
  byId("about").textContent = [...facts, `${model.backend} on ${model.device}`].join(" · ");
  byId("top-k").max = Math.min(model.vocabulary_size, 200);
  byId("length").max = Math.min(model.limits.max_tokens, 1000);
  prompt.value ||= { shakespeare: "ROMEO:", story: "The sun" }[model.name] ?? "";
  setUpAttention(model);
  showSettings();
  await refresh();
}

prompt.oninput = () => {
  written = "";
  changed();
};
prompt.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("write").click();
};
byId("settings").oninput = () => {
  showSettings();
  changed();
};
byId("write").onclick = () => (writing ? changed() : attempt(() => write(currentRequest())));
byId("replay").onclick = () => {
  prompt.value = lastRequest.prompt;
  attempt(() => write(lastRequest));
};
byId("keep").onclick = () => append("");
byId("curl").onclick = () => attempt(copyAsCurl);
byId("skip").onclick = () => {
  unknown = "skip";
  changed();
  prompt.focus();
};
byId("show-key").onclick = () => showKeyForm(byId("key-form").hidden);
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  showKeyForm(false);
  changed();
};

showSettings();
attempt(start);

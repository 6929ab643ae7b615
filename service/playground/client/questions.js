// What the panels ask about a text.

import { lastLetters } from "../text/letters.js";
import { post } from "./api.js";

const LINES_SHOWN = 6;
const WORTH_SHOWING = 0.01; // of the likeliest line's probability
const MOST_SCORED = 6000; // letters at the text's end
const WARM_UP = 64; // tokens after a cut, which have too little before them for a fair score

export const about = (model) => ({ model: model.name, unknown: "skip" });
export const seesLetters = (model) => model.unit !== "word";
export const hasWords = (model) => !model.reads_lines || model.vocabulary.includes(" "); // or a line is one word
export const showsAttention = (model) => model.limits.max_inspect_tokens > 0; // a model's own code does not

// Past the window, each token costs a whole window unless the window moves in strides.
export const inStrides = (model) => ({ ...about(model), stride: model.limits.max_stride });

export async function nextLetters(signal, model, text, temperature = 1, topK = 0) {
  if (!seesLetters(model)) return [];
  return (await post("next-letter", { ...about(model), prompt: text, temperature, top_k: topK }, signal)).candidates;
}

export async function likelyLines(signal, model, text) {
  if (!model.reads_lines) return null;
  const reply = await post("complete-line", { ...inStrides(model), prompt: text, count: LINES_SHOWN }, signal);
  const lines = reply.lines.filter(({ probability }) => probability >= WORTH_SHOWING * reply.lines[0].probability);
  return { ...reply, lines };
}

// `start` is where in `text` the tokens begin.
export async function score(signal, model, text) {
  const scored = lastLetters(text, Math.min(MOST_SCORED, model.limits.max_request_tokens));
  const start = text.length - scored.length;
  const reply = await post("score", { ...inStrides(model), text: scored }, signal);
  const logprobs = reply.logprobs.fill(null, 0, start ? WARM_UP : 0);
  return { model, text, start, tokens: reply.tokens, logprobs, changes: reply.prompt_changes };
}

let lastInspection = null; // a reply can take megabytes, and typing at a long text's end does not change it

// The window at the text's end, or the text's start where the service inspects less than that. No position looks
// ahead, so the start is computed as in the whole text. A piece from the end would be another computation.
export async function inspect(signal, model, text) {
  if (!showsAttention(model)) return null;
  const prompt = model.limits.max_inspect_tokens < model.window ? await inspectableStart(signal, model, text) : text;
  if (lastInspection?.model !== model || lastInspection.prompt !== prompt) {
    lastInspection = { model, prompt, reply: await post("inspect", { ...about(model), prompt }, signal) };
  }
  return { ...lastInspection.reply, isOnlyStart: prompt !== text };
}

async function inspectableStart(signal, model, text) {
  const most = model.limits.max_inspect_tokens - (model.start_token === null ? 0 : 1);
  const { tokens } = await post("tokenize", { ...about(model), prompt: text }, signal);
  if (tokens.length <= most) return text;
  const { prompt } = await post("detokenize", { model: model.name, tokens: tokens.slice(0, most) }, signal);
  return prompt.replace(/\ufffd$/, ""); // the cut fell inside a character
}

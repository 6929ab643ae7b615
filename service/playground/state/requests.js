// The requests that write: a new one from the settings, or one that gives a run's text again.

import { step } from "./document.js";
import { state } from "./store.js";

export const isSeed = (typed) => /^\s*(-?\d{1,15})?\s*$/.test(typed);

// The highest value of each slider that depends on the model.
export function ceilings({ vocabulary_size: tokens, limits }) {
  return {
    topK: Math.min(tokens, 200),
    length: Math.min(limits.max_tokens, limits.max_request_tokens, 1000),
    count: Math.min(limits.max_n, 100),
  };
}

export function newRequest() {
  const { model, settings } = state;
  return {
    model: model.name,
    prompt: step().prompt,
    ...(model.reads_lines ? listFields() : { max_tokens: Math.min(settings.length, ceilings(model).length) }),
    temperature: settings.temperature,
    top_k: Math.min(settings.topK, ceilings(model).topK),
    // The page draws the seed, since the service reports its own only at the end, which a stopped run never reaches.
    seed: settings.seed.trim() ? Number(settings.seed) : crypto.getRandomValues(new Uint32Array(1))[0],
    heal: model.unit === "subword" || undefined, // a prompt may end in a space, or half way through a token
    unknown: "skip", // the page marks such letters in the text
  };
}

// The settings from which `newRequest` makes this request.
export function settingsOf({ temperature, top_k: topK, seed, max_tokens: length, n, pattern = "", novel = false }) {
  return { temperature, topK, seed: String(seed), ...(n ? { count: n, pattern, novel } : { length }) };
}

// A text that ended early is asked for as far as it came.
export function requestAgain({ request, samples, status }) {
  return status === "done" || request.n ? request : { ...request, max_tokens: samples[0].tokens };
}

function listFields() {
  const { model, settings } = state;
  const n = Math.min(settings.count, ceilings(model).count);
  const room = Math.min(model.limits.max_tokens, Math.floor(model.limits.max_request_tokens / n));
  return {
    n,
    max_tokens: Math.min(2 * model.window, room),
    pattern: settings.pattern || undefined,
    novel: (settings.novel && model.known_lines > 0) || undefined,
  };
}

// A run in words.

import { state } from "../state/store.js";
import { counted } from "./elements.js";

export function describeOutcome({ request, samples, status, milliseconds, fingerprint }) {
  const begun = status === "done" ? samples : samples.filter(({ text }) => text);
  const amount = request.n ? counted(begun.length, "sample") : counted([...samples[0].text].length, "letter");
  const outcome = {
    done: `${amount} in ${Math.round(milliseconds).toLocaleString("en")} ms`,
    stopped: `Stopped after ${amount}`,
    failed: `Cut short after ${amount}`,
  };
  const isOtherModel = state.model && fingerprint !== state.model.fingerprint;
  const author = request.model === state.modelName ? `an earlier ${request.model}` : request.model;
  const reason = request.n ? "" : reasonForEnding(samples[0]);
  return `${reason}${outcome[status]}${isOtherModel ? ` by ${author}` : ""}, seed ${request.seed}`;
}

export function describeSettings({ temperature, top_k: topK, max_tokens: length, n, pattern, novel }) {
  const settings = [
    `temperature ${temperature}`,
    `top-k ${topK || "all"}`,
    !n && `length ${length}`, // a list's outcome counts its samples
    pattern && `pattern ${pattern}`,
    novel && "only new ones",
  ];
  return settings.filter(Boolean).join(", ");
}

function reasonForEnding({ text, ending }) {
  if (ending !== "stop") return "";
  return text ? "The model ended the text here. " : "The model thinks that the text is over, and wrote nothing. ";
}

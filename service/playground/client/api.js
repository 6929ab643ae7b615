// HTTP, with every failure in a page user's words. Paths are relative, so the page also works behind a proxy's prefix.

import { authorization, hasKey } from "./key.js";

const PATIENCE = 60_000; // ms, for a reply that is not a stream
const LONGEST_MESSAGE = 300; // letters

class ServiceError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status; // null if there was no whole reply
    this.mayPass = status === null || status === 408 || status === 429 || status >= 500;
  }
}

export const get = (route, signal, patience) => call(route, { method: "GET" }, signal, patience);
export const post = (route, body, signal) => call(route, { method: "POST", body: JSON.stringify(body) }, signal);

// Yields lists of events: all that have arrived, so that a fast model does not outrun the page.
export async function* stream(route, body, signal) {
  const streamed = { ...body, stream: true, stream_usage: true };
  const reply = await send(route, { method: "POST", body: JSON.stringify(streamed), signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done || signal.aborted) throw new ServiceError("The connection broke before the text was finished.");
    const lines = (unfinished + value).split("\n\n");
    unfinished = lines.pop();
    const data = lines.map((line) => line.slice("data: ".length));
    const events = data.filter((each) => each !== "[DONE]").map((each) => JSON.parse(each));
    const failure = events.at(-1)?.error && events.pop().error;
    if (events.length) yield events;
    if (failure) throw new ServiceError(sentence(failure.message));
    if (data.includes("[DONE]")) return;
  }
}

export function asCurl(route, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const header = hasKey() ? ' -H "Authorization: Bearer $LETTERPRESS_API_KEY"' : "";
  return `curl ${quoted(new URL(route, location).href)}${header} -d ${quoted(JSON.stringify(body))}`;
}

async function call(route, options, signal, patience = PATIENCE) {
  const reply = await send(route, { ...options, signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) });
  return reply.json().catch(noAnswer);
}

async function send(route, options) {
  const reply = await fetch(route, { ...options, headers: authorization(), cache: "no-store" }).catch(noAnswer);
  if (reply.ok) return reply;
  throw new ServiceError(explain(reply.status, await messageOf(reply).catch(() => "")), reply.status);
}

// The service's errors are JSON. Those of a server around it are plain text, and a proxy's are HTML with no message.
async function messageOf(reply) {
  const isPlain = reply.headers.get("content-type")?.startsWith("text/plain");
  return isPlain ? (await reply.text()).trim().slice(0, LONGEST_MESSAGE) : (await reply.json()).error.message;
}

function noAnswer() {
  throw new ServiceError("The service is not answering.");
}

function explain(status, message) {
  if (status === 401) return hasKey() ? "That key was refused." : "This service needs an API key.";
  if (status === 413) return "The text is too long for the service.";
  if (status === 429) return "The service is too busy just now.";
  if (status === 500) return `The service failed (error 500). ${message ? sentence(message) : ""}`.trim();
  if (message) return sentence(message);
  return `${status > 500 ? "The service cannot be reached" : "The request was refused"} (error ${status}).`;
}

const sentence = (message) => message[0].toUpperCase() + message.slice(1) + (/[.?]$/.test(message) ? "" : ".");

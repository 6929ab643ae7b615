// The service's routes. Paths are relative, so the page also works behind a proxy's prefix.

export class ApiError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

let key = sessionStorage.getItem("key") ?? "";

export function useKey(value) {
  key = value.trim();
  sessionStorage.setItem("key", key);
}

async function request(route, body, signal) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const reply = await fetch(route, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (reply.ok) return reply;
  const content = await reply.json().catch(() => ({}));
  throw new ApiError(content.error ?? { message: `The service answered ${reply.status}.` });
}

export async function call(route, body, signal) {
  return (await request(route, body, signal)).json();
}

export async function* stream(route, body, signal) {
  const reply = await request(route, { ...body, stream: true }, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (pending + part.value).split("\n\n");
    pending = events.pop();
    for (const line of events) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ApiError(event.error);
      yield event;
    }
  }
  throw new ApiError({ message: "The stream was cut short." });
}

export function asCurl(route, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const authorization = key ? ' -H "Authorization: Bearer $LETTERPRESS_API_KEY"' : "";
  return `curl ${quoted(new URL(route, location).href)}${authorization} -d ${quoted(JSON.stringify(body))}`;
}

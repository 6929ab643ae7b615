// Whether the service answers, and with which models. The page keeps asking, so it recovers by itself.

import { get } from "../client/api.js";
import { edit, step } from "./document.js";
import { state, update } from "./store.js";

const PAUSES = { ready: 4000, locked: 4000, away: 1000 }; // ms between checks
const PATIENCE = 5000; // ms
const OPENINGS = new Map([
  ["shakespeare", "ROMEO:"],
  ["story", "The sun"],
]);

let stopper = new AbortController();
let timer;
let wanted = null; // the name that the user chose

export const isOpening = (prompt) => ["", ...OPENINGS.values()].includes(prompt);

export function keepConnected() {
  document.addEventListener("visibilitychange", checkConnection);
  chooseModel(state.modelName);
}

export function chooseModel(name) {
  wanted = name;
  checkConnection();
}

export async function checkConnection() {
  clearTimeout(timer);
  stopper.abort();
  const { signal } = (stopper = new AbortController());
  try {
    const modelNames = (await get("v1/models", signal, PATIENCE)).data.map(({ id }) => id);
    const name = modelNames.includes(wanted) ? wanted : modelNames[0];
    connected(modelNames, await get(`model?${new URLSearchParams({ model: name })}`, signal, PATIENCE));
  } catch (error) {
    if (signal.aborted) return;
    update({ connection: error.status === 401 ? "locked" : "away", connectionMessage: error.message });
  }
  if (!document.hidden) timer = setTimeout(checkConnection, PAUSES[state.connection]);
}

function connected(modelNames, model) {
  if (model.name !== state.modelName) offerOpening(model);
  update({
    connection: "ready",
    connectionMessage: "",
    problem: state.connection === "ready" ? state.problem : "",
    modelName: model.name,
    modelNames: unlessEqual(modelNames, state.modelNames),
    model: unlessEqual(model, state.model),
  });
}

// What the user typed stays, and so does what a model wrote.
function offerOpening(model) {
  const { prompt, runId } = step();
  const opening = OPENINGS.get(model.name) ?? "";
  if (runId || prompt === opening) return;
  if (state.steps.length === 1 && !prompt) update({ steps: [{ ...step(), prompt: opening }] });
  else if (prompt === (OPENINGS.get(state.modelName) ?? "")) edit(opening);
}

const unlessEqual = (fresh, known) => (JSON.stringify(fresh) === JSON.stringify(known) ? known : fresh);

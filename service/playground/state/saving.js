// The document and the settings outlive the page. A tab reloads its own copy, and a new tab starts from the newest.

import { runsOf, step } from "./document.js";
import { state, update, watch } from "./store.js";

const NAME = `letterpress-1 ${location.pathname}`; // its number is the version of what is saved
const PAUSE = 300; // ms

export function restore() {
  let saved;
  try {
    saved = JSON.parse(sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME));
  } catch {
    return; // the browser forbids storage, which the first save reports
  }
  if (!saved) return;
  for (const run of Object.values(saved.runs)) if (run.status === "writing") run.status = "failed";
  update(saved);
}

export function keepSaved() {
  let timer = null;
  const flush = () => {
    if (timer === null) return;
    clearTimeout(timer);
    timer = null;
    update({ isSaved: save(state.steps, state.at) || save([step()], 0) });
  };
  watch(
    () => [state.steps, state.at, state.runs, state.settings, state.modelName],
    () => (timer ??= setTimeout(flush, PAUSE)),
  );
  addEventListener("pagehide", flush);
  document.addEventListener("visibilitychange", flush);
}

// False if storage is full or forbidden.
function save(steps, at) {
  const { settings, modelName } = state;
  const saved = JSON.stringify({ steps, at, runs: runsOf(steps, state.runs), settings, modelName });
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(NAME, saved);
    return true;
  } catch {
    return false;
  }
}

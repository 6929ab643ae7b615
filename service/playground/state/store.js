// The state, and the one way to change it. Its values are replaced and never modified, so `===` tells what changed.

const WAITING = { status: "waiting" };

export const state = {
  // What survives a reload.
  steps: [{ prompt: "", runId: null, sample: 0 }], // the document's history, oldest first
  at: 0, // the step that is shown
  runs: {}, // those of the steps, by id
  settings: { temperature: 0.8, topK: 0, length: 300, seed: "", count: 20, pattern: "", novel: false },
  modelName: null,
  archive: {}, // what all tabs share: see archive.js

  // The service.
  connection: "connecting", // or "ready", "locked" or "away"
  connectionMessage: "",
  modelNames: [],
  model: null,

  // What is going on.
  writing: null, // a run's id
  problem: "", // why the last thing that the user asked for failed
  isSaved: true, // for a reload
  isShared: true, // for other tabs, and the next visit
  gaze: { block: 0, head: 0, held: null, hovered: null },

  // What the model makes of the text: see readings.js.
  letters: WAITING,
  words: WAITING,
  lines: WAITING,
  surprise: WAITING,
  attention: WAITING,
};

const watchers = [];

export function update(changes) {
  Object.assign(state, changes);
  for (const watcher of watchers) watcher();
}

// Calls `react` with the list of values that `select` gives: at once, and whenever one of them changes.
export function watch(select, react) {
  let seen = null;
  const watcher = () => {
    const values = select();
    if (seen?.length === values.length && values.every((value, index) => value === seen[index])) return;
    seen = values;
    react(...values);
  };
  watchers.push(watcher);
  watcher();
}

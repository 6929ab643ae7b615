// The work that all tabs share, and that stays until Forget: every run, and the text that each visit ended on.
// Each entry has a key of its own, which only the tab that made it writes. So no tab can overwrite another's work.

import { NAME, read, share, SHARED, sharedKeys, unshare } from "./storage.js";
import { state, update } from "./store.js";

const RUN = `${NAME} run `;
const DRAFT = `${NAME} draft `;

// The time in ms, with a fraction that keeps the ids of two tabs apart.
export const newId = () => Date.now() + Math.random();

const visit = newId();
const isEntry = (key) => key.startsWith(RUN) || key.startsWith(DRAFT);

export function openArchive() {
  take(sharedKeys());
  addEventListener("storage", ({ key }) => take(key === null ? Object.keys(state.archive) : [key]));
}

// A run that is still being written is archived only when its page closes.
export function archiveRun(run) {
  const ended = run.status === "writing" ? { ...run, status: "failed" } : run;
  update({ archive: { ...state.archive, [RUN + run.id]: ended } });
  share(RUN + run.id, ended);
}

// The tab's own draft is on its screen, so `state.archive` leaves it out.
export const archiveDraft = (step) => share(DRAFT + visit, { id: Date.now(), step });

export const archivedRun = (id) => state.archive[RUN + id] ?? null;
export const newestFirst = (entries) => entries.toSorted((one, other) => other.id - one.id);
export const drafts = () => newestFirst(Object.values(state.archive).filter(({ step }) => step));

export function clearArchive() {
  unshare([...sharedKeys().filter(isEntry), ...Object.keys(state.archive)]);
  update({ archive: {} });
}

function take(keys) {
  const archive = { ...state.archive };
  for (const key of keys.filter(isEntry)) {
    archive[key] = read(SHARED, key);
    if (!archive[key]) delete archive[key];
  }
  update({ archive });
}

// The browser's storage, which may be full or forbidden. All tabs share localStorage, and each has a sessionStorage.

import { update } from "./store.js";

export const NAME = `letterpress-1 ${location.pathname}`; // its number is the version of what is saved
export const [SHARED, OWN] = ["localStorage", "sessionStorage"];

const refused = new Map(); // what each key of the shared storage still waits for

export const read = (storage, key) => attempt(() => JSON.parse(window[storage].getItem(key))) ?? null;
export const sharedKeys = () => attempt(() => Object.keys(localStorage)) ?? [];

// False if there was no room, or no permission.
export function write(storage, key, value) {
  const store = () => {
    window[storage].setItem(key, JSON.stringify(value));
    return true;
  };
  return attempt(store) ?? false;
}

// What was refused earlier is tried again, since there may be room now.
export function share(key, value) {
  refused.set(key, value);
  for (const [key, value] of refused) if (write(SHARED, key, value)) refused.delete(key);
  update({ isShared: !refused.size });
}

export function unshare(keys) {
  for (const key of keys) {
    refused.delete(key);
    attempt(() => localStorage.removeItem(key));
  }
}

function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

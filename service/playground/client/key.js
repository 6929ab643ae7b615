// The API key. It lasts as long as the tab, or as the page where the browser forbids storage.

let key = "";
try {
  key = sessionStorage.getItem("key") ?? "";
} catch {}

export const currentKey = () => key;
export const hasKey = () => key !== "";

export function useKey(typed) {
  key = typed.trim();
  try {
    sessionStorage.setItem("key", key);
  } catch {}
}

export function authorization() {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key)); // a header holds bytes, not letters
  return key ? { authorization: `Bearer ${bytes}` } : {};
}

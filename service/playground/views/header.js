// The model, the API key, and the notice that says what is wrong.

import { currentKey, useKey } from "../client/key.js";
import { checkConnection, chooseModel } from "../state/connection.js";
import { state, update, watch } from "../state/store.js";
import { byId, counted, setText, unitOf } from "./elements.js";

export function showHeader() {
  watch(() => [state.model, state.modelNames], showModel);
  byId("model").onchange = () => chooseModel(byId("model").value);

  watch(() => [notice()], (text) => setText(byId("problem"), text));
  watch(() => [state.connection === "locked"], showKeyForm);
  byId("show-key").onclick = () => {
    showKeyForm(byId("key-form").hidden);
    byId("key").focus();
  };
  byId("key").value ||= currentKey(); // or, after a reload, "Use it" would erase it
  byId("key-form").onsubmit = submitKey;
}

function showModel(model, names) {
  if (!model) return;
  const picker = byId("model");
  picker.hidden = names.length < 2;
  picker.replaceChildren(...names.map((name) => new Option(name, name, false, name === model.name)));
  const facts = [
    ...(model.parameters ? [counted(model.parameters, "parameter")] : []), // a function may show none
    `sees ${counted(model.window, unitOf(model))} at a time`,
    `runs on the ${model.device === "cpu" ? "CPU" : "GPU"}`,
  ];
  setText(byId("about"), (picker.hidden ? [model.name, ...facts] : facts).join(" · "));
  byId("about").title = model.backend_reason ? `Its own code runs it, because ${model.backend_reason}.` : "";
  document.body.dataset.unit = model.unit;
}

function notice() {
  if (state.connection === "away") return `${state.connectionMessage} The page goes on by itself when it is back.`;
  return state.connectionMessage || state.problem || storageNotice();
}

function storageNotice() {
  if (!state.isSaved) return "The browser will not store this text, so a reload would lose it.";
  if (state.isShared) return "";
  return "The browser’s storage is full, so new work lasts only until this tab closes. Forget makes room.";
}

// It never takes the focus by itself: the user may be typing.
function showKeyForm(isShown) {
  const form = byId("key-form");
  if (!isShown && form.contains(document.activeElement)) byId("prompt").focus();
  form.hidden = !isShown;
  byId("show-key").ariaExpanded = isShown;
}

async function submitKey(event) {
  event.preventDefault();
  useKey(byId("key").value);
  update({ connectionMessage: "" }); // so that a second refusal is seen and heard too
  await checkConnection();
  showKeyForm(state.connection === "locked");
}

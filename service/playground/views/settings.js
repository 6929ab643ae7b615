// The settings of the next run. Changing one changes nothing that has been written.

import { ceilings, isSeed } from "../state/requests.js";
import { state, update, watch } from "../state/store.js";
import { byId, counted, unitOf } from "./elements.js";

const SLIDERS = { temperature: "temperature", topK: "top-k", length: "length", count: "count" };
const ZERO_MEANS = { temperature: "0", topK: "all" };

export function showSettings() {
  watch(() => [state.settings, state.model], show);
  for (const [name, id] of Object.entries(SLIDERS)) bind(name, id, (input) => input.valueAsNumber);
  bind("seed", "seed", (input) => input.value);
  bind("pattern", "pattern", (input) => input.value);
  bind("novel", "novel", (input) => input.checked);
}

function bind(name, id, valueOf) {
  byId(id).oninput = ({ target }) => update({ settings: { ...state.settings, [name]: valueOf(target) }, problem: "" });
}

function show(settings, model) {
  byId("writing").classList.toggle("of-lines", Boolean(model?.reads_lines));
  const highest = model ? ceilings(model) : {};
  for (const [name, id] of Object.entries(SLIDERS)) {
    const slider = byId(id);
    const value = Math.min(settings[name], highest[name] ?? Infinity);
    if (name in highest) slider.max = highest[name];
    slider.value = value;
    slider.style.setProperty("--amount", (value - slider.min) / (slider.max - slider.min));
    const amount = name === "length" && model ? counted(value, unitOf(model)) : value;
    slider.ariaValueText = byId(`${id}-value`).textContent = value ? amount : ZERO_MEANS[name];
  }
  for (const name of ["seed", "pattern"]) {
    if (byId(name).value !== settings[name]) byId(name).value = settings[name];
  }
  byId("seed").ariaInvalid = !isSeed(settings.seed);
  showNovel(settings.novel, model?.known_lines > 0);
}

function showNovel(isWanted, isPossible) {
  Object.assign(byId("novel"), { checked: isWanted && isPossible, disabled: !isPossible });
  byId("novel-setting").title = isPossible
    ? "No sample twice, and none that the model was trained on"
    : "This model’s folder has no record of the lines that it was trained on";
}

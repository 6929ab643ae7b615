// The list that a model of lines writes. The sample that is chosen is the text that the other panels show.

import { chooseSample, shownRun, step } from "../state/document.js";
import { watch } from "../state/store.js";
import { lastLine } from "../text/letters.js";
import { byId, counted, element, fillButtons, setText } from "./elements.js";

export function showSamples() {
  watch(() => [shownRun(), step().sample], show);
}

function show(run, chosen) {
  const samples = run?.request.n ? run.samples : [];
  byId("samples").hidden = !samples.length;
  setText(byId("samples-note"), run?.request.pattern ? advice(samples) : "");
  fillButtons(byId("samples"), samples, (button, { text, seed, ending }, index) => {
    const start = lastLine(run.request.prompt);
    button.replaceChildren(element("b", {}, start), text, element("small", {}, remark(start + text, ending)));
    button.title = seed === undefined ? "" : `seed ${seed}`;
    button.ariaPressed = index === chosen;
    button.onclick = () => chooseSample(index);
  });
}

function advice(samples) {
  const count = samples.filter(({ ending }) => ending === "length").length;
  const remedy = "The model does not plan ahead, so limit the length: .{2,5}ia, and not .*ia";
  return count ? `${counted(count, "sample")} ran on and never finished the pattern. ${remedy}` : "";
}

function remark(line, ending) {
  if (ending !== "stop") return "…";
  return line ? "" : "(empty)";
}

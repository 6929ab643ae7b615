// The list that a model of lines writes. The sample that is chosen is the text that the other panels show.

import { chooseSample, shownRun, step } from "../state/document.js";
import { watch } from "../state/store.js";
import { lastLine } from "../text/letters.js";
import { byId, counted, element, fillChildren, setText } from "./elements.js";

const list = byId("samples");

export function showSamples() {
  watch(() => [shownRun()], show);
  watch(() => [shownRun(), step().sample], showChosen); // apart, so that choosing one leaves a selection as it is
}

function show(run) {
  const samples = run?.request.n ? run.samples : [];
  list.hidden = !samples.length;
  const start = run ? lastLine(run.request.prompt) : "";
  list.style.setProperty("--longest", Math.max(0, ...samples.map(({ text }) => (start + text).length)));
  setText(byId("samples-note"), run?.request.pattern ? advice(samples) : "");
  fillChildren(list, samples, newChoice, (choice, { text, seed, ending }, index) => {
    const [radio, line] = choice.children;
    line.replaceChildren(element("b", {}, start), text, element("small", {}, remark(start + text, ending)));
    choice.title = seed === undefined ? "" : `seed ${seed}`;
    radio.onchange = () => chooseSample(index);
  });
}

// The text of a label can be selected, and that of a button cannot.
const newChoice = () => element("label", {}, element("input", { type: "radio", name: "sample" }), element("span"));

function showChosen(_, chosen) {
  list.querySelectorAll("input").forEach((radio, index) => (radio.checked = index === chosen));
}

function advice(samples) {
  const count = samples.filter(({ ending }) => ending === "length").length;
  const remedy = "The model does not plan ahead, so limit the length: write .{2,5}ia instead of .*ia";
  return count ? `${counted(count, "sample")} ran on and never finished the pattern. ${remedy}` : "";
}

function remark(line, ending) {
  if (ending !== "stop") return "…";
  return line ? "" : "(empty)";
}

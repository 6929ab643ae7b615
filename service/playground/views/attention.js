// Where the chosen position looks. It follows the mouse over the map until a click or a key holds it.

import { showsAttention } from "../client/questions.js";
import { state, update, watch } from "../state/store.js";
import { quoted, visible } from "../text/letters.js";
import { drawMap } from "./attention-map.js";
import { byId, counted, element, percent, setText, showProgress, unitOf } from "./elements.js";

const STRONGEST = 3; // positions that are named
const KEY_STEPS = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const map = byId("map");
const look = (changes) => update({ gaze: { ...state.gaze, ...changes } });
const tokens = () => state.attention.reply?.tokens ?? [];
const isUnfinished = (position) => state.attention.reply.unfinished.includes(position);
const within = (position) => Math.max(0, Math.min(position, tokens().length - 1));
const chosen = () => within(state.gaze.held ?? state.gaze.hovered ?? Infinity);

export function showAttention() {
  watch(() => [state.model], (model) => (byId("looking").hidden = model !== null && !showsAttention(model)));
  watch(() => [state.model?.blocks ?? 0, state.model?.heads ?? 0], showPickers);
  watch(() => [JSON.stringify(tokens())], () => look({ held: null, hovered: null }));
  watch(() => [state.attention], showExtent);
  watch(() => [state.attention.reply, state.gaze.block, state.gaze.head, chosen()], show);
  matchMedia("(prefers-color-scheme: dark)").onchange = show;

  for (const name of ["block", "head"]) byId(name).onchange = () => look({ [name]: byId(name).selectedIndex });
  const rowAt = (event) => Math.floor((event.offsetY / map.clientHeight) * tokens().length);
  map.onmousemove = (event) => look({ hovered: rowAt(event) });
  map.onmouseleave = () => look({ hovered: null });
  map.onclick = (event) => look({ held: rowAt(event) });
  map.onkeydown = (event) => {
    if (!(event.key in KEY_STEPS)) return;
    event.preventDefault();
    look({ held: within(chosen() + KEY_STEPS[event.key]) });
  };
}

function showPickers(blocks, heads) {
  for (const [name, length] of [["block", blocks], ["head", heads]]) {
    byId(name).replaceChildren(...Array.from({ length }, (_, index) => new Option(index + 1)));
  }
  look({ block: 0, head: 0 });
}

function showExtent(reading) {
  showProgress(byId("attention"), byId("attention-note"), reading, reading.reply ? extent(reading.reply) : "");
}

function extent({ tokens, isOnlyStart, prompt_changes: changes }) {
  const count = counted(tokens.length, unitOf(state.model));
  if (isOnlyStart) return `These are the text’s first ${count}. The map has no room for more.`;
  return changes.outside_window ? `The model sees only the text’s last ${count}.` : "";
}

function show() {
  const { reply } = state.attention;
  const shares = reply?.attention[state.gaze.block]?.[state.gaze.head];
  byId("attention").hidden = !shares;
  if (!shares) return;
  const query = chosen();
  drawMap(map, shares, query);
  showGaze(shares[query], query);
  showGrowth(reply.vector_lengths.map((stage) => stage[query]));
  const inWords = summary(shares[query], query);
  setText(byId("summary"), inWords);
  Object.assign(map, { ariaValueMax: tokens().length, ariaValueNow: query + 1, ariaValueText: inWords });
}

function showGaze(shares, query) {
  const most = Math.max(...shares);
  const spans = tokens().map((token, key) => {
    const className = key === query ? "chosen" : key > query ? "later" : "";
    const properties = { className, amount: shares[key] / most, title: `${nameOf(key)}: ${percent(shares[key])}` };
    const label = token.split(" ").map(visible).join(" ") + (isUnfinished(key) || !token ? "◌" : "");
    return element("span", { ...properties, onclick: () => look({ held: key }) }, label);
  });
  byId("gaze").replaceChildren(...spans);
}

// A character that takes several tokens is in the text of the last of them. The first may begin with other letters.
function nameOf(position) {
  const letters = [...tokens()[position]];
  const [next] = tokens().slice(position + 1).join("");
  const parts = [
    isUnfinished(position - 1) && letters.length && `the end of ${quoted(letters.shift())}`,
    letters.length && quoted(letters.join("")),
    isUnfinished(position) && `part of ${next ? quoted(next) : "a character"}`,
  ];
  return parts.filter(Boolean).join(" with ") || "a token that has no text";
}

function summary(shares, query) {
  const keys = [...shares.keys()].slice(0, query + 1).sort((one, other) => shares[other] - shares[one]);
  const target = (key) => `${key === query ? "itself" : `${nameOf(key)} at ${key + 1}`} (${percent(shares[key])})`;
  const targets = new Intl.ListFormat("en").format(keys.slice(0, STRONGEST).map(target));
  return `Position ${query + 1}, ${nameOf(query)}, looks most at ${targets}.`;
}

function showGrowth(lengths) {
  const longest = Math.max(...lengths);
  const bars = lengths.map((length, block) => {
    const bar = element("span", { amount: length / longest }, length.toFixed(1));
    return element("div", {}, bar, block || "start");
  });
  byId("lengths").replaceChildren(...bars);
}

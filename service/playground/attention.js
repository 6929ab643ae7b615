// The attention map, and what the chosen position looks at.

import { byId, element, percent } from "./elements.js";

const map = byId("map");
let inspection = null;
let chosen = 0;

export function setUpAttention({ blocks, heads }) {
  for (const [id, count] of [["block", blocks], ["head", heads]]) {
    byId(id).replaceChildren(...Array.from({ length: count }, (_, index) => new Option(index + 1, index)));
    byId(id).onchange = draw;
  }
}

export function showAttention(reply) {
  inspection = reply;
  choose(Infinity);
}

function choose(position) {
  if (!inspection) return;
  chosen = Math.max(0, Math.min(position, inspection.tokens.length - 1));
  draw();
}

function draw() {
  if (!inspection) return;
  const { tokens, attention, vector_lengths: lengths } = inspection;
  const shares = attention[byId("block").value][byId("head").value];
  drawMap(shares);

  const most = Math.max(...shares[chosen]);
  const spans = tokens.map((token, key) => {
    const className = key === chosen ? "chosen" : key > chosen ? "later" : "";
    const share = shares[chosen][key];
    return element("span", { className, amount: share / most, title: percent(share) }, token.replaceAll("\n", "¶"));
  });
  byId("gaze").replaceChildren(...spans);

  const growth = lengths.map((stage) => stage[chosen]);
  const longest = Math.max(...growth);
  byId("lengths").replaceChildren(...growth.map((length) => element("span", { amount: length / longest }, length.toFixed(1))));
}

function drawMap(shares) {
  const cell = Math.ceil(640 / shares.length);
  map.width = map.height = cell * shares.length;
  const [pen, style] = [map.getContext("2d"), getComputedStyle(map)];
  pen.fillStyle = style.color;
  shares.forEach((row, query) => {
    row.slice(0, query + 1).forEach((share, key) => {
      pen.globalAlpha = 0.04 + 0.96 * Math.sqrt(share);
      pen.fillRect(key * cell, query * cell, cell, cell);
    });
  });
  Object.assign(pen, { globalAlpha: 1, strokeStyle: style.caretColor, lineWidth: 3 });
  pen.strokeRect(0, chosen * cell, map.width, cell);
}

map.onpointermove = map.onpointerdown = (event) =>
  choose(Math.floor((event.offsetY / map.clientHeight) * (inspection?.tokens.length ?? 0)));
map.onkeydown = (event) => {
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(chosen + step);
};
matchMedia("(prefers-color-scheme: dark)").onchange = draw;

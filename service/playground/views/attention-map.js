// One head's attention as a picture: a row for each query, and a column for each key. Its colours are the canvas's CSS.

const SIDE = 640; // pixels, at least

export function drawMap(canvas, shares, chosen) {
  const cell = Math.ceil(SIDE / shares.length);
  canvas.width = canvas.height = cell * shares.length;
  const pen = canvas.getContext("2d");
  const { color, caretColor } = getComputedStyle(canvas);
  pen.fillStyle = color;
  shares.forEach((row, query) => {
    row.slice(0, query + 1).forEach((share, key) => {
      pen.globalAlpha = 0.04 + 0.96 * Math.sqrt(share); // the root keeps small shares in sight
      pen.fillRect(key * cell, query * cell, cell, cell);
    });
  });
  Object.assign(pen, { globalAlpha: 1, strokeStyle: caretColor, lineWidth: 3 });
  pen.strokeRect(0, chosen * cell, canvas.width, cell);
}

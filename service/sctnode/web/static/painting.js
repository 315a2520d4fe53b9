// From a slice's numbers to pixels. Nothing here knows of the page.

export const DIFFERENCE_HU = 300;
export const DISAGREEMENT_HU = 200;
export const WASH_HU = 200;
export const SHIFT_MM = 10;
const ARROW_MM = 12; // between two arrows
const WASH_OPACITY = 0.8; // at WASH_HU, so that the anatomy still shows through
const SQUARE_MM = 25;

/** The scan whose window a layer is shown in. The two CTs share one, so that equal greys are equal HU. */
export const scanOf = (layer) => (layer === "cbct" ? "cbct" : "ct");

/** One layer in its window, from 0 to 255. */
function greys(slice, layer, windows) {
  const values = slice[layer];
  const { level, width } = windows[scanOf(layer)];
  const black = level - width / 2;
  const gain = 255 / width;
  const grey = new Uint8ClampedArray(values.length);
  for (let at = 0; at < grey.length; at++) grey[at] = (values[at] - black) * gain;
  return grey;
}

/** A pixel as canvases store it, on the little-endian machines that browsers run on. */
const pixel = (red, green, blue) => 0xff000000 | (blue << 16) | (green << 8) | red;

function chequer(grey, planned, { rows, columns }, stepsMm) {
  const [down, across] = stepsMm.map((mm) => Math.max(1, Math.round(SQUARE_MM / mm)));
  for (let row = 0; row < rows; row++) {
    for (let column = Math.floor(row / down) % 2 ? 0 : across; column < columns; column += 2 * across) {
      const at = row * columns + column;
      grey.set(planned.subarray(at, at + Math.min(across, columns - column)), at);
    }
  }
}

/** Orange and blue, one lighter and one darker than no change, so that it reads without colour too. */
function difference(hu) {
  const change = Math.min(1, Math.max(-1, hu / DIFFERENCE_HU));
  return change > 0 ? pixel(112 + 143 * change, 112 + 78 * change, 112 - 32 * change) : pixel(112 + 112 * change, 112 + 72 * change, 112 - 48 * change);
}

function disagreement(hu, grey) {
  const share = Math.min(1, hu / DISAGREEMENT_HU);
  const under = grey * 0.45 * (1 - share);
  return pixel(under + 255 * share, under + 220 * share, under);
}

/** Orange where it is positive and blue where it is negative, more opaque the larger it is. */
function wash(hu, grey) {
  const share = WASH_OPACITY * Math.min(1, Math.abs(hu) / WASH_HU);
  const under = grey * (1 - share);
  return hu > 0 ? pixel(under + 255 * share, under + 130 * share, under) : pixel(under, under + 90 * share, under + 255 * share);
}

/** How far a pixel's tissue has moved since planning. The layers hold tenths of a millimetre. */
export const movedMm = (z, y, x) => Math.sqrt(z * z + y * y + x * x) / 10;

/** `picture` is {layer, effect, map}, where `map` names the layer of a wash; `stepsMm` is a pixel's height and width. */
export function paint(slice, { layer, effect, map }, windows, stepsMm) {
  const image = new ImageData(slice.columns, slice.rows);
  const out = new Int32Array(image.data.buffer);
  const grey = greys(slice, layer, windows);
  if (effect === "checkerboard") chequer(grey, greys(slice, "planning", windows), slice, stepsMm);
  if (effect === "difference") for (let at = 0; at < out.length; at++) out[at] = difference(slice.synthetic[at] - slice.planning[at]);
  else if (effect === "disagreement") for (let at = 0; at < out.length; at++) out[at] = disagreement(slice.disagreement[at], grey[at]);
  else if (effect === "wash") for (let at = 0; at < out.length; at++) out[at] = wash(slice[map][at], grey[at]);
  else if (effect === "shift") for (let at = 0; at < out.length; at++) out[at] = wash((slice.synthetic[at] > -950) * movedMm(slice.shift_z[at], slice.shift_y[at], slice.shift_x[at]) * WASH_HU / SHIFT_MM, grey[at]);
  else for (let at = 0; at < out.length; at++) out[at] = pixel(grey[at], grey[at], grey[at]);
  return image;
}

/** The border of the field of view, along the pixels' edges. */
export function border({ field_of_view: inside, rows, columns }) {
  const path = new Path2D();
  for (let row = 0; row <= rows; row++) {
    for (let column = 0, left = 0; column <= columns; column++) {
      const at = row * columns + column;
      const here = row < rows && column < columns ? inside[at] : 0;
      const above = row > 0 && column < columns ? inside[at - columns] : 0;
      if (here !== above) path.moveTo(column, row), path.lineTo(column + 1, row);
      if (here !== left) path.moveTo(column, row), path.lineTo(column, row + 1);
      left = here;
    }
  }
  return path;
}

/** Arrows, true to scale, from where tissue lay at planning to where it lies today. `axes` are those of rows and columns. */
export function arrows(slice, axes, spacingMm) {
  const path = new Path2D();
  const [down, across] = axes.map((axis) => slice[`shift_${"zyx"[axis]}`]);
  const [height, width] = axes.map((axis) => spacingMm[axis]);
  const [rowStep, columnStep] = [height, width].map((mm) => Math.max(1, Math.round(ARROW_MM / mm)));
  for (let row = rowStep >> 1; row < slice.rows; row += rowStep) {
    for (let column = columnStep >> 1; column < slice.columns; column += columnStep) {
      const at = row * slice.columns + column;
      const [x, y] = [across[at] / 10, down[at] / 10];
      const length = Math.hypot(x, y);
      if (length < 0.5 || slice.synthetic[at] <= -950) continue;
      const head = Math.min(0.5, 1.5 / length);
      for (const [backX, backY] of [[x, y], [head * (x - y / 2), head * (y + x / 2)], [head * (x + y / 2), head * (y - x / 2)]]) {
        path.moveTo(column + 0.5, row + 0.5);
        path.lineTo(column + 0.5 - backX / width, row + 0.5 - backY / height);
      }
    }
  }
  return path;
}

/** One tile of the stripes that mark where a scan has no data, which black would pass off as air. */
export function hatching(density) {
  const side = Math.round(8 * density);
  const pen = new OffscreenCanvas(side, side).getContext("2d");
  Object.assign(pen, { fillStyle: "#20242c", strokeStyle: "#8a6a2c", lineWidth: density });
  pen.fillRect(0, 0, side, side);
  pen.stroke(new Path2D(`M0 ${side}L${side} 0`));
  return pen.canvas;
}

export function polygon(points) {
  const path = new Path2D();
  for (let at = 0; at < points.length; at += 2) path.lineTo(points[at], points[at + 1]);
  path.closePath();
  return path;
}

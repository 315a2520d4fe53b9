// From a slice's numbers to pixels. Nothing here knows of the page.

export const DIFFERENCE_HU = 300;
export const DISAGREEMENT_HU = 200;
export const WASH_HU = 200;
export const SHIFT_MM = 10;
const ARROW_MM = 12; // between two arrows
const WASH_OPACITY = 0.8; // at WASH_HU, so that the anatomy still shows through
const SQUARE_MM = 25;
const DOSE_OPACITY = 0.42;
const DOSE_COLOURS = [[40, 80, 230], [0, 200, 220], [60, 210, 60], [255, 220, 0], [255, 60, 30]];

/** The scan whose window a layer is shown in. The two CTs share one, so that equal greys are equal HU. */
export const scanOf = (layer) => (layer === "cbct" ? "cbct" : "ct");

/** Values in a window, from 0 to 255. */
export function greyIn(values, { level, width }) {
  const black = level - width / 2;
  const gain = 255 / width;
  const grey = new Uint8ClampedArray(values.length);
  for (let at = 0; at < grey.length; at++) grey[at] = (values[at] - black) * gain;
  return grey;
}

const greys = (slice, layer, windows) => greyIn(slice[layer], windows[scanOf(layer)]);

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

/** Orange up to 1 and blue down to -1, more opaque the larger it is. */
export function signedWash(amount, grey) {
  const share = WASH_OPACITY * Math.min(1, Math.abs(amount));
  const under = grey * (1 - share);
  return amount > 0 ? pixel(under + 255 * share, under + 130 * share, under) : pixel(under, under + 90 * share, under + 255 * share);
}

/** From blue at 0 to red at 1, as planning systems have it, and nothing below 0. */
export function doseWash(amount, grey) {
  if (amount < 0) return pixel(grey, grey, grey);
  const place = Math.min(amount, 0.999) * (DOSE_COLOURS.length - 1);
  const [from, to, part] = [DOSE_COLOURS[place | 0], DOSE_COLOURS[(place | 0) + 1], place % 1];
  const mixed = (channel) => grey * (1 - DOSE_OPACITY) + DOSE_OPACITY * (from[channel] + part * (to[channel] - from[channel]));
  return pixel(mixed(0), mixed(1), mixed(2));
}

export function imageOf(rows, columns, pixelAt) {
  const image = new ImageData(columns, rows);
  const out = new Int32Array(image.data.buffer);
  for (let at = 0; at < out.length; at++) out[at] = pixelAt(at);
  return image;
}

/** How far a pixel's tissue has moved since planning. The layers hold tenths of a millimetre. */
export const movedMm = (z, y, x) => Math.sqrt(z * z + y * y + x * x) / 10;

/** `picture` is {layer, effect, map}, where `map` names the layer of a wash; `stepsMm` is a pixel's height and width. */
export function paint(slice, { layer, effect, map }, windows, stepsMm) {
  const grey = greys(slice, layer, windows);
  if (effect === "checkerboard") chequer(grey, greys(slice, "planning", windows), slice, stepsMm);
  const effects = {
    difference: (at) => difference(slice.synthetic[at] - slice.planning[at]),
    disagreement: (at) => disagreement(slice.disagreement[at], grey[at]),
    wash: (at) => signedWash(slice[map][at] / WASH_HU, grey[at]),
    shift: (at) => signedWash(((slice.synthetic[at] > -950) * movedMm(slice.shift_z[at], slice.shift_y[at], slice.shift_x[at])) / SHIFT_MM, grey[at]),
  };
  return imageOf(slice.rows, slice.columns, effects[effect] ?? ((at) => pixel(grey[at], grey[at], grey[at])));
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

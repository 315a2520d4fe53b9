// From a slice's numbers to pixels. Nothing here knows of the page.

export const DIFFERENCE_HU = 300;
export const DISAGREEMENT_HU = 200;
const SQUARE_MM = 25;

/** A function from a pixel's number to its grey, for one layer. The CBCT is windowed by its own air and water. */
function greys(slice, layer, { level, width }, layout) {
  const values = slice[layer];
  const [zero, scale] = layer === "cbct" ? [layout.cbct_water, (layout.cbct_water - layout.cbct_air) / 1000] : [0, 1];
  const black = zero + (level - width / 2) * scale;
  const gain = 255 / (width * scale);
  return (at) => Math.min(255, Math.max(0, (values[at] - black) * gain));
}

/** `picture` is {layer, effect}; `stepsMm` is a pixel's height and width. */
export function paint(slice, { layer, effect }, window, layout, stepsMm) {
  const image = new ImageData(slice.columns, slice.rows);
  const out = image.data;
  const grey = greys(slice, layer, window, layout);
  const planned = greys(slice, "planning", window, layout);
  const [down, across] = stepsMm.map((mm) => Math.max(1, Math.round(SQUARE_MM / mm)));
  for (let row = 0, at = 0; row < slice.rows; row++) {
    for (let column = 0; column < slice.columns; column++, at++) {
      const swapped = effect === "checkerboard" && (Math.floor(row / down) + Math.floor(column / across)) % 2;
      let red = swapped ? planned(at) : grey(at);
      let green = red;
      let blue = red;
      if (effect === "difference") {
        // Orange and blue, one lighter and one darker than no change, so that it reads without colour too.
        const change = Math.min(1, Math.max(-1, (slice.synthetic[at] - slice.planning[at]) / DIFFERENCE_HU));
        [red, green, blue] = change > 0 ? [112 + 143 * change, 112 + 78 * change, 112 + 32 * -change] : [112 + 112 * change, 112 + 72 * change, 112 - 48 * change];
      } else if (effect === "disagreement") {
        const share = Math.min(1, slice.disagreement[at] / DISAGREEMENT_HU);
        const under = red * 0.45 * (1 - share);
        [red, green, blue] = [under + 255 * share, under + 220 * share, under];
      }
      out[4 * at] = red;
      out[4 * at + 1] = green;
      out[4 * at + 2] = blue;
      out[4 * at + 3] = 255;
    }
  }
  return image;
}

/** The border of the field of view, along the pixels' edges. */
export function border({ field_of_view: inside, rows, columns }) {
  const path = new Path2D();
  const at = (row, column) => (row >= 0 && column >= 0 && row < rows && column < columns ? inside[row * columns + column] : 0);
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      const here = at(row, column);
      if (here !== at(row - 1, column)) path.moveTo(column, row), path.lineTo(column + 1, row);
      if (here !== at(row, column - 1)) path.moveTo(column, row), path.lineTo(column, row + 1);
    }
  }
  return path;
}

export function polygon(points) {
  const path = new Path2D();
  for (let at = 0; at < points.length; at += 2) path.lineTo(points[at], points[at + 1]);
  path.closePath();
  return path;
}

// One plane of the review: its slices, and the three panes that show them. Axes are 0 z, 1 y and 2 x.

import { arrows, border, hatching, paint, polygon } from "./painting.js";

const SLICES_KEPT = 24;

async function get(address) {
  const answer = await fetch(address);
  if (!answer.ok) throw new Error((await answer.json()).detail);
  return answer;
}

export const getJson = async (address) => (await get(address)).json();

export class Plane {
  /** `view` is what all planes share: layout, cursor, centre, zoom, windows, pictures and overlays. */
  constructor(element, axis, view) {
    Object.assign(this, { element, axis, view, slices: new Map(), shown: null, loading: false, sheets: [] });
    [this.rowAxis, this.columnAxis] = [0, 1, 2].filter((other) => other !== axis);
    this.canvases = [...element.querySelectorAll("canvas")];
    this.slider = element.querySelector("input");
    this.slider.max = view.layout.shape[axis] - 1;
  }

  /** Catch up with the cursor. Slices that are scrolled past while one is on its way are never asked for. */
  async follow() {
    this.slider.value = this.view.cursor[this.axis];
    if (this.loading) return;
    this.loading = true;
    try {
      let direction = 1;
      while (this.shown?.index !== this.view.cursor[this.axis]) {
        const index = this.view.cursor[this.axis];
        direction = Math.sign(index - (this.shown?.index ?? 0)) || 1;
        this.shown = await this.#slice(index);
        this.draw();
        this.#addContours(this.shown);
      }
      const next = this.shown.index + direction;
      if (next >= 0 && next <= this.slider.max) this.#slice(next).catch(() => {});
      this.view.report(null);
    } catch (error) {
      this.view.report(error);
    } finally {
      this.loading = false;
    }
  }

  #slice(index) {
    const slice = this.slices.get(index) ?? this.#fetch(index);
    this.slices.delete(index);
    this.slices.set(index, slice);
    if (this.slices.size > SLICES_KEPT) this.slices.delete(this.slices.keys().next().value);
    return slice;
  }

  async #fetch(index) {
    const { shape, layers } = this.view.layout;
    const slice = { index, rows: shape[this.rowAxis], columns: shape[this.columnAxis] };
    try {
      const buffer = await (await get(this.#address(index))).arrayBuffer();
      const size = slice.rows * slice.columns;
      layers.forEach((layer, at) => (slice[layer] = new Int16Array(buffer, 2 * at * size, size)));
    } catch (error) {
      this.slices.delete(index);
      throw error;
    }
    slice.border = border(slice);
    return slice;
  }

  async #addContours(slice) {
    if (slice.contours || !this.view.layout.structures.length) return;
    slice.contours = [];
    try {
      const outlines = await getJson(`${this.#address(slice.index)}/contours`);
      slice.contours = outlines.map(({ structure, points, today }) => ({ structure, today, path: polygon(points) }));
      if (slice === this.shown) this.draw();
    } catch (error) {
      slice.contours = null;
      this.view.report(error);
    }
  }

  #address(index) {
    return `${this.view.address}/${this.element.dataset.plane}/${index}`;
  }

  /** From a slice's pixel corners to a canvas: true to scale, with the head or the front at the top. */
  #matrix(canvas) {
    const { layout: { low, high, spacing_mm: steps }, zoom, centre } = this.view;
    const [down, across] = [this.rowAxis, this.columnAxis];
    const extentMm = (axis) => (high[axis] - low[axis]) * steps[axis];
    const scale = zoom * Math.min(canvas.width / extentMm(across), canvas.height / extentMm(down));
    return new DOMMatrix()
      .translate(canvas.width / 2, canvas.height / 2)
      .scale(scale * steps[across], scale * steps[down] * (down === 0 ? -1 : 1))
      .translate(-centre[across], -centre[down]);
  }

  /** The voxel of the slice on show that lies under the pointer, or null. */
  voxelAt({ target: canvas, offsetX, offsetY }) {
    if (!this.shown) return null;
    const ratio = canvas.width / canvas.clientWidth;
    const { x, y } = this.#matrix(canvas).inverse().transformPoint({ x: offsetX * ratio, y: offsetY * ratio });
    const voxel = Object.assign([], { [this.axis]: this.shown.index, [this.rowAxis]: Math.floor(y), [this.columnAxis]: Math.floor(x) });
    return voxel.every((index, axis) => index >= 0 && index < this.view.layout.shape[axis]) ? voxel : null;
  }

  /** Move the image with the pointer, by so many pixels of the page. */
  pan(canvas, right, down) {
    const { a, d } = this.#matrix(canvas);
    const ratio = canvas.width / canvas.clientWidth;
    this.view.centre[this.columnAxis] -= (right * ratio) / a;
    this.view.centre[this.rowAxis] -= (down * ratio) / d;
  }

  /** What this slice has beyond the planning CT, or null if nothing. */
  #beyondPlanning() {
    const { shape, planning_low: low, planning_high: high } = this.view.layout;
    const [down, across, { index }] = [this.rowAxis, this.columnAxis, this.shown];
    const onIt = low[this.axis] <= index && index < high[this.axis];
    if (onIt && [down, across].every((axis) => high[axis] - low[axis] === shape[axis])) return null;
    const path = new Path2D();
    path.rect(0, 0, shape[across], shape[down]);
    if (onIt) path.rect(low[across], low[down], high[across] - low[across], high[down] - low[down]);
    return path;
  }

  /** Each layer's value at a voxel, if the slice on show holds it. */
  valuesAt(voxel) {
    if (this.shown?.index !== voxel[this.axis]) return null;
    const at = voxel[this.rowAxis] * this.shown.columns + voxel[this.columnAxis];
    return Object.fromEntries(this.view.layout.layers.map((layer) => [layer, this.shown[layer][at]]));
  }

  draw() {
    if (!this.shown || this.element.hidden) return;
    this.canvases.forEach((canvas, column) => this.#drawPane(canvas, this.#sheet(column), this.view.pictures[column]));
    const where = Object.assign([...this.view.cursor], { [this.axis]: this.shown.index });
    this.element.querySelector("[data-position]").textContent = `${"zyx"[this.axis]} ${this.view.millimetres(where)[2 - this.axis]} mm`;
    this.element.dataset.index = this.shown.index;
    this.view.readOut();
  }

  /** A column's picture of the slice, painted again only when something in it has changed. */
  #sheet(column) {
    const { pictures, windows, layout } = this.view;
    const key = JSON.stringify([this.shown.index, pictures[column], windows]);
    const sheet = (this.sheets[column] ??= new OffscreenCanvas(this.shown.columns, this.shown.rows));
    if (sheet.key !== key) {
      const stepsMm = [this.rowAxis, this.columnAxis].map((axis) => layout.spacing_mm[axis]);
      sheet.getContext("2d").putImageData(paint(this.shown, pictures[column], windows, stepsMm), 0, 0);
      sheet.key = key;
    }
    return sheet;
  }

  #drawPane(canvas, sheet, picture) {
    const { overlays, hiddenStructures, layout, cursor, density } = this.view;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.max(1, Math.round(size * density)));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const pen = canvas.getContext("2d");
    pen.reset();
    const matrix = this.#matrix(canvas);
    pen.setTransform(matrix);
    pen.drawImage(sheet, 0, 0);
    pen.resetTransform();
    const stroke = (path, colour, weight, dashed = false) => {
      const placed = new Path2D();
      placed.addPath(path, matrix);
      Object.assign(pen, { strokeStyle: colour, lineWidth: weight * density, lineJoin: "round" });
      pen.setLineDash(dashed ? [3 * density, 3 * density] : []);
      pen.stroke(placed);
      pen.setLineDash([]);
    };
    const beyond = this.#beyondPlanning();
    if (beyond && picture.layer !== "cbct") {
      const placed = new Path2D();
      placed.addPath(beyond, matrix);
      pen.fillStyle = pen.createPattern(hatching(density), "repeat");
      pen.fill(placed, "evenodd");
    }
    if (overlays.border) stroke(this.shown.border, "#4fd8ff", 1);
    if (picture.effect === "shift") stroke((this.shown.arrows ??= arrows(this.shown, [this.rowAxis, this.columnAxis], layout.spacing_mm)), "#fff", 1);
    for (const { structure, today, path } of overlays.contours ? (this.shown.contours ?? []) : []) {
      const { colour, is_target, deformed } = layout.structures[structure];
      // The planning CT has only the planned contours. On today's images, those that have been replaced are dashed.
      const onPlanning = picture.layer === "planning";
      const replaced = deformed && !today && !onPlanning;
      if (hiddenStructures.has(structure) || (today && onPlanning) || (replaced && !overlays.planned)) continue;
      stroke(path, `rgb(${colour})`, is_target && !replaced ? 1.8 : 1, replaced);
    }
    if (overlays.cursor) {
      const { x, y } = matrix.transformPoint({ x: cursor[this.columnAxis] + 0.5, y: cursor[this.rowAxis] + 0.5 });
      Object.assign(pen, { strokeStyle: "#ffe14dcc", lineWidth: density });
      for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
        pen.moveTo(x + 4 * dx * density, y + 4 * dy * density);
        pen.lineTo(x + 11 * dx * density, y + 11 * dy * density);
      }
      pen.stroke();
    }
  }
}

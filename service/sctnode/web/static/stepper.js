// Steps through a patient's fractions on one axial slice: the plan on the left, and that day on the right.

import { doseWash, greyIn, imageOf, polygon, signedWash } from "./painting.js";
import { getJson } from "./plane.js";

const SLICES_KEPT = 48;
const AIR_HU = -950; // a dose in air means little, and gets no wash
const LOWEST_SHARE = 0.2; // of the plan's maximum; less gets no wash
const CHANGE_SHARE = 0.1; // of the plan's maximum, at which the wash of a change is full

const decoded = (text) => text && new Int16Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const frameOf = ({ corner_mm, shape, spacing_mm }) => ({ corner: corner_mm, size: [shape[1] * spacing_mm[2], shape[0] * spacing_mm[1]] });

export class Stepper {
  #slices = new Map();
  #views = new Map(); // for each planning CT, whose coordinates are its own: the slice's height, and what is framed
  #shown = null;
  #chosen = null;
  #loading = false;

  constructor(element) {
    this.element = element;
    this.days = [...element.querySelectorAll("data")];
    this.canvases = [...element.querySelectorAll("canvas")];
    this.controls = Object.fromEntries([...element.querySelectorAll("[name]")].map((each) => [each.name, each]));
    const { fraction, slice, earlier, later } = this.controls;
    const step = (range, by) => (range.stepUp(by), range.dispatchEvent(new Event("input")));
    fraction.addEventListener("input", () => this.#load());
    slice.addEventListener("input", () => this.#shown && this.#moveTo(this.#shown.z_range_mm[0] + slice.value * this.#shown.spacing_mm[0]));
    earlier.addEventListener("click", () => step(fraction, -1));
    later.addEventListener("click", () => step(fraction, 1));
    element.addEventListener("change", () => this.#draw());
    element.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: [fraction, -1], ArrowRight: [fraction, 1], ArrowUp: [slice, 1], ArrowDown: [slice, -1] }[event.key];
      if (move && !event.altKey) event.preventDefault(), step(...move);
    });
    for (const canvas of this.canvases) canvas.addEventListener("pointermove", (event) => this.#readOut(event));
    new ResizeObserver(() => this.#draw()).observe(this.canvases[0]);
  }

  /** Go to the middle of this structure, and draw it bold. */
  async follow(name) {
    this.#chosen = name;
    await this.#load();
    const structure = this.#shown?.structures.find((each) => each.name === name);
    if (structure) await this.#moveTo(structure.z_mm);
    this.#draw();
  }

  get #day() {
    return this.days[this.controls.fraction.value];
  }

  #viewOf({ dataset: { ct } }) {
    if (!this.#views.has(ct)) this.#views.set(ct, {});
    return this.#views.get(ct);
  }

  #address(day) {
    const { z } = this.#viewOf(day);
    return `/api/jobs/${day.value}/slice${z === undefined ? "" : `?z_mm=${z.toFixed(2)}`}`;
  }

  #moveTo(z) {
    Object.assign(this.#viewOf(this.#day), { z, frame: null });
    return this.#load();
  }

  #fetch(day) {
    const address = this.#address(day);
    if (!this.#slices.has(address)) {
      const images = (slice) => Object.fromEntries(["planning_hu", "synthetic_hu", "planned_dose", "todays_dose"].map((name) => [name, decoded(slice[name])]));
      const slice = getJson(address).then((slice) => ({ ...slice, ...images(slice), day }));
      slice.catch(() => this.#slices.delete(address));
      this.#slices.set(address, slice);
      if (this.#slices.size > SLICES_KEPT) this.#slices.delete(this.#slices.keys().next().value);
    }
    return this.#slices.get(address);
  }

  /** Catch up with the controls. What is stepped past while a slice is on its way is never asked for. */
  async #load() {
    if (this.#loading) return;
    this.#loading = true;
    for (let address; address !== this.#address(this.#day); ) {
      const day = this.#day;
      address = this.#address(day);
      try {
        this.#shown = await this.#fetch(day);
        this.#remark(day, [day.dataset.doubt, !this.#shown.todays_dose && "no dose", !this.#shown.seen && "outside the CBCT"]);
      } catch (error) {
        this.#shown = null;
        this.#remark(day, [error.message]);
      }
      this.#draw();
    }
    this.#loading = false;
    if (!this.#shown) return;
    const { z_mm: z, z_range_mm: [low, high], spacing_mm: [thickness] } = this.#shown;
    const view = this.#viewOf(this.#day);
    view.z ??= z;
    view.frame ??= frameOf(this.#shown);
    Object.assign(this.controls.slice, { max: Math.round((high - low) / thickness), value: Math.round((z - low) / thickness) });
    this.#draw();
    this.element.dataset.shown = `${this.#day.value} ${z.toFixed(1)}`;
    const before = this.days[this.controls.fraction.value - 1];
    if (before) this.#fetch(before);
  }

  #remark(day, remarks) {
    this.element.querySelector("[data-caption]").textContent = day.textContent;
    this.element.querySelector("[data-remark]").textContent = remarks.filter(Boolean).join(", ");
    this.element.querySelector("[data-position]").textContent = this.#shown ? `z ${this.#shown.z_mm.toFixed(1)} mm` : "";
    this.element.querySelector("[data-readout]").textContent = "";
  }

  /** From millimetres to a canvas. The frame stays while the fractions change, so that only the patient moves. */
  #matrix(canvas) {
    const { corner, size } = this.#viewOf(this.#shown.day).frame ?? frameOf(this.#shown);
    const scale = Math.min(canvas.width / size[0], canvas.height / size[1]);
    return new DOMMatrix().translate(canvas.width / 2, canvas.height / 2).scale(scale).translate(-corner[0] - size[0] / 2, -corner[1] - size[1] / 2);
  }

  #readOut({ target: canvas, offsetX, offsetY }) {
    if (!this.#shown?.todays_dose) return;
    const { corner_mm: corner, spacing_mm: steps, shape: [rows, columns], planned_dose, todays_dose, gy_per_step } = this.#shown;
    const { x, y } = this.#matrix(canvas).inverse().transformPoint({ x: offsetX * devicePixelRatio, y: offsetY * devicePixelRatio });
    const [row, column] = [Math.floor((y - corner[1]) / steps[1]), Math.floor((x - corner[0]) / steps[2])];
    const gy = (dose) => (dose[row * columns + column] * gy_per_step).toFixed(2);
    const inside = row >= 0 && row < rows && column >= 0 && column < columns;
    this.element.querySelector("[data-readout]").textContent = inside ? `${gy(todays_dose)} Gy, planned ${gy(planned_dose)}` : "";
  }

  #draw() {
    const slice = this.#shown;
    const wash = slice?.todays_dose ? this.controls.wash.value : "";
    const scale = this.element.querySelector("[data-scale]");
    const gy = (share) => (share * slice.planned_max_gy).toFixed(2);
    scale.hidden = !wash;
    scale.dataset.scale = wash;
    if (wash) [scale.firstElementChild.textContent, scale.lastElementChild.textContent] = wash === "dose" ? [gy(LOWEST_SHARE), `${gy(1)} Gy a fraction`] : [gy(-CHANGE_SHARE), `+${gy(CHANGE_SHARE)} Gy a fraction`];
    this.canvases.forEach((canvas, isToday) => {
      [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.max(1, Math.round(size * devicePixelRatio)));
      if (slice) this.#drawPane(canvas, Boolean(isToday), wash);
    });
  }

  #picture(isToday, wash) {
    const { shape: [rows, columns], planned_dose: planned, todays_dose: today, planned_max_gy, gy_per_step } = this.#shown;
    const [level, width] = this.controls.window.value.split(",").map(Number);
    const hu = isToday ? this.#shown.synthetic_hu : this.#shown.planning_hu;
    const greys = greyIn(hu, { level, width });
    const [dose, most] = [isToday ? today : planned, planned_max_gy / gy_per_step];
    if (wash === "dose") return imageOf(rows, columns, (at) => doseWash(hu[at] > AIR_HU ? (dose[at] / most - LOWEST_SHARE) / (1 - LOWEST_SHARE) : -1, greys[at]));
    const changes = wash === "change" && isToday;
    return imageOf(rows, columns, (at) => signedWash(changes && hu[at] > AIR_HU ? (today[at] - planned[at]) / most / CHANGE_SHARE : 0, greys[at]));
  }

  #drawPane(canvas, isToday, wash) {
    const { shape: [rows, columns], structures } = this.#shown;
    const { corner, size } = frameOf(this.#shown);
    const [pen, matrix, sheet] = [canvas.getContext("2d"), this.#matrix(canvas), new OffscreenCanvas(columns, rows)];
    sheet.getContext("2d").putImageData(this.#picture(isToday, wash), 0, 0);
    pen.setTransform(matrix);
    pen.drawImage(sheet, ...corner, ...size);
    const pixel = devicePixelRatio / matrix.a;
    const wanted = this.controls.contours.value;
    for (const { name, colour, is_target, planned, today } of structures) {
      if (!wanted || (wanted === "chosen" && !is_target && name !== this.#chosen)) continue;
      const moved = isToday && today;
      for (const [lines, dashed] of moved ? [[planned, true], [today, false]] : [[planned, false]]) {
        Object.assign(pen, { strokeStyle: `rgb(${colour})`, lineWidth: pixel * (name === this.#chosen && !dashed ? 2.5 : 1.2), lineJoin: "round" });
        pen.setLineDash(dashed ? [3 * pixel, 3 * pixel] : []);
        for (const points of lines) pen.stroke(polygon(points));
      }
    }
    pen.resetTransform();
    Object.assign(pen, { fillStyle: "#c9d1dc", font: `${11 * devicePixelRatio}px system-ui`, textAlign: isToday ? "right" : "left" });
    pen.fillText(isToday ? "L" : "R", isToday ? canvas.width - 4 : 4, canvas.height / 2);
  }
}

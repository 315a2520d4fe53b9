// The review screen: its controls, the keys and the pointer. The report uses it without controls.

import { DIFFERENCE_HU, DISAGREEMENT_HU, SHIFT_MM, WASH_HU, movedMm, scanOf } from "./painting.js";
import { Plane, getJson } from "./plane.js";

const WHEEL_STEP = 40; // of a touchpad's pixels, for one slice
const WINDOW_DRAG = 250; // pixels of dragging that move the level by the width, or double the width
const CBCT = { layer: "cbct", caption: "CBCT" };
const SYNTHETIC = { layer: "synthetic", caption: "Synthetic CT" };
const PLANNING = { layer: "planning", caption: "Planning CT" };
const WASH = { effect: "wash", scale: [-WASH_HU, `+${WASH_HU} HU`] };
const PICTURES = {
  plain: [CBCT, SYNTHETIC, PLANNING],
  difference: [CBCT, SYNTHETIC, { ...SYNTHETIC, effect: "difference", caption: "Synthetic − planning", scale: [-DIFFERENCE_HU, `+${DIFFERENCE_HU} HU`] }],
  checkerboard: [{ ...CBCT, effect: "checkerboard", caption: "CBCT and planning" }, SYNTHETIC, { ...SYNTHETIC, effect: "checkerboard", caption: "Synthetic and planning" }],
  disagreement: [CBCT, SYNTHETIC, { ...SYNTHETIC, effect: "disagreement", caption: "Planes' spread", scale: [0, `${DISAGREEMENT_HU} HU`] }],
  change: [PLANNING, SYNTHETIC, { ...SYNTHETIC, ...WASH, map: "change", caption: "Changes found" }],
  correction: [CBCT, SYNTHETIC, { ...CBCT, ...WASH, map: "correction", caption: "Added to the CBCT" }],
  shift: [PLANNING, SYNTHETIC, { ...SYNTHETIC, effect: "shift", caption: "Moved since planning", scale: [0, `${SHIFT_MM} mm`] }],
};

const stage = document.querySelector("[data-images]");
const controls = document.getElementById("controls")?.elements;

function report(error) {
  const notice = document.getElementById("image-problem");
  notice.hidden = !error;
  notice.querySelector("span").textContent = error?.message ?? "";
}

const layout = await getJson(stage.dataset.images).catch((error) => {
  report(error);
  throw error;
});
for (const element of document.querySelectorAll("[data-layer]")) {
  if (!layout.layers.includes(element.dataset.layer)) element.remove();
}

/** A preset in HU, and the same in the CBCT's own values, widened to take in its shading. */
function windowsFor(level, width) {
  const { zero, scale, spread } = layout.cbct_window;
  return { ct: { level, width }, cbct: { level: zero + scale * level, width: Math.hypot(scale * width, spread) } };
}

const middle = layout.low.map((low, axis) => (low + layout.high[axis]) / 2);
const view = {
  address: stage.dataset.images,
  layout,
  cursor: [...layout.start],
  centre: [...middle],
  zoom: 1,
  density: controls ? devicePixelRatio : 3, // paper is finer than a screen
  windows: windowsFor(40, 400),
  pictures: PICTURES.plain,
  overlays: { border: true, contours: true, planned: true, cursor: Boolean(controls) },
  hiddenStructures: new Set(),
  report,
  readOut,
  millimetres: ([z, y, x]) => layout.index_to_patient.slice(0, 3).map(([a, b, c, d]) => (a * x + b * y + c * z + d).toFixed(1)),
};
const planes = [...stage.querySelectorAll("[data-plane]")].map((element, axis) => new Plane(element, axis, view));
let active = planes[0];
let pointer = null; // {plane, event} while it is over a pane
let drag = null; // {tool, x, y} while a button is down

function readOut() {
  const line = document.getElementById("readout");
  const voxel = pointer?.plane.voxelAt(pointer.event) ?? view.cursor;
  const values = planes.map((plane) => plane.valuesAt(voxel)).find(Boolean);
  if (!line || !values) return;
  const signed = (hu) => (hu > 0 ? `+${hu}` : hu);
  const inView = (text) => (values.field_of_view ? text : "outside");
  const onPlanning = (text) => (voxel.every((index, axis) => layout.planning_low[axis] <= index && index < layout.planning_high[axis]) ? text : "beyond");
  const texts = {
    ...values,
    cbct: inView(values.cbct),
    synthetic: onPlanning(values.synthetic),
    planning: onPlanning(values.planning),
    difference: onPlanning(signed(values.synthetic - values.planning)),
    change: inView(signed(values.change)),
    correction: inView(signed(values.correction)),
    moved: `${movedMm(values.shift_z, values.shift_y, values.shift_x).toFixed(1)} mm`,
    position: view.millimetres(voxel).join(", "),
  };
  for (const field of line.querySelectorAll("[data-value]")) field.textContent = texts[field.dataset.value];
}

function redraw() {
  for (const plane of planes) plane.draw();
  stage.querySelectorAll("[data-window]").forEach((label, column) => {
    const { layer, scale } = view.pictures[column];
    const { level, width } = view.windows[scanOf(layer)];
    label.textContent = scale ? "" : `${Math.round(level)}/${Math.round(width)}`;
  });
}

function moveTo(voxel) {
  view.cursor = voxel.map((index, axis) => Math.min(layout.shape[axis] - 1, Math.max(0, index)));
  for (const plane of planes) plane.follow();
  redraw();
}

function step(axis, slices) {
  moveTo(view.cursor.with(axis, view.cursor[axis] + slices));
}

/** About the cursor. Below 1 it shows more of the planning CT. */
function zoom(factor) {
  const before = view.zoom;
  view.zoom = Math.min(8, Math.max(0.3, before * factor));
  view.centre = view.cursor.map((index, axis) => index + 0.5 + ((view.centre[axis] - index - 0.5) * before) / view.zoom);
  redraw();
}

function applyPreset() {
  view.windows = windowsFor(...controls.window.value.split(",").map(Number));
}

function reset() {
  Object.assign(view, { zoom: 1, centre: [...middle] });
  applyPreset();
  moveTo(layout.start);
}

/** To the right is wider, and down is darker. */
function dragWindow(scan, right, down) {
  const { level, width } = view.windows[scan];
  view.windows[scan] = { level: level + (width * down) / WINDOW_DRAG, width: Math.min(2 ** 16, Math.max(2, width * 2 ** (right / WINDOW_DRAG))) };
}

function activate(plane) {
  active = plane;
  for (const each of planes) each.element.classList.toggle("active", each === plane);
}

function applyControls() {
  view.pictures = PICTURES[controls.picture.value];
  for (const name in view.overlays) view.overlays[name] = controls[name].checked;
  for (const plane of planes) plane.element.hidden = ![plane.element.dataset.plane, "all"].includes(controls.planes.value);
  if (active.element.hidden) activate(planes.find((plane) => !plane.element.hidden));
  stage.dataset.tool = controls.tool.value;
  stage.querySelectorAll(".captions b").forEach((caption, column) => (caption.textContent = view.pictures[column].caption));
  const { effect, scale } = view.pictures[2];
  const legend = stage.querySelector(".scale");
  legend.hidden = !scale;
  legend.dataset.effect = effect;
  [legend.firstElementChild.textContent, legend.lastElementChild.textContent] = scale ?? ["", ""];
  redraw();
}

function cycle(name) {
  controls[name].selectedIndex = (controls[name].selectedIndex + 1) % controls[name].length;
  controls[name].dispatchEvent(new Event("change", { bubbles: true }));
}

const KEYS = {
  ArrowUp: () => step(active.axis, 1),
  ArrowDown: () => step(active.axis, -1),
  PageUp: () => step(active.axis, 5),
  PageDown: () => step(active.axis, -5),
  1: () => activate(planes[0]),
  2: () => activate(planes[1]),
  3: () => activate(planes[2]),
  w: () => cycle("window"),
  v: () => cycle("picture"),
  p: () => cycle("planes"),
  d: () => cycle("tool"),
  f: () => controls.border.click(),
  c: () => controls.contours.click(),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: reset,
};

function onKey(event) {
  const typing = event.target.matches("textarea, input:not([type=range], [type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
  if (active.element.hidden) {
    controls.planes.value = active.element.dataset.plane;
    applyControls();
  }
}

function wire(plane) {
  let rolled = 0;
  plane.slider.addEventListener("input", () => moveTo(view.cursor.with(plane.axis, plane.slider.valueAsNumber)));
  plane.slider.addEventListener("focus", () => activate(plane));
  plane.element.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (event.ctrlKey) return zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
    rolled += event.deltaMode ? WHEEL_STEP * event.deltaY : event.deltaY;
    if (Math.abs(rolled) < WHEEL_STEP) return;
    step(plane.axis, -Math.sign(rolled));
    rolled = 0;
  }, { passive: false });
  const point = (event) => {
    // An event's offsets are only good while it is being handled.
    pointer = { plane, event: { target: event.target, offsetX: event.offsetX, offsetY: event.offsetY } };
    activate(plane);
    if (!drag) return readOut();
    const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
    Object.assign(drag, { x: event.clientX, y: event.clientY });
    if (drag.tool === "pan") plane.pan(event.target, right, down);
    if (drag.tool === "window") dragWindow(scanOf(view.pictures[plane.canvases.indexOf(event.target)].layer), right, down);
    const voxel = drag.tool === "cursor" && plane.voxelAt(pointer.event);
    voxel ? moveTo(voxel.with(plane.axis, view.cursor[plane.axis])) : redraw();
  };
  for (const canvas of plane.canvases) {
    canvas.addEventListener("pointerdown", (event) => {
      const tool = event.shiftKey ? "pan" : [controls.tool.value, "pan", "window"][event.button];
      drag = { tool, x: event.clientX, y: event.clientY };
      canvas.setPointerCapture(event.pointerId);
      point(event);
    });
    canvas.addEventListener("pointermove", point);
    canvas.addEventListener("lostpointercapture", () => (drag = null));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("pointerleave", () => ((pointer = null), readOut()));
  }
}

function listStructures() {
  const list = document.getElementById("structures");
  list.closest("section").hidden = !layout.structures.length;
  for (const element of document.querySelectorAll("[data-today]")) element.hidden = !layout.structures.some((each) => each.deformed);
  layout.structures.forEach(({ name, colour, doubtful }, number) => {
    const item = document.getElementById("structure").content.cloneNode(true);
    item.querySelector("bdi").textContent = name;
    item.querySelector(".mark").hidden = !doubtful;
    item.querySelector("i").style.borderColor = `rgb(${colour})`;
    item.querySelector("input")?.addEventListener("change", ({ target }) => {
      view.hiddenStructures[target.checked ? "delete" : "add"](number);
      redraw();
    });
    list.append(item);
  });
}

listStructures();
for (const element of document.querySelectorAll("[data-beyond]")) element.hidden = layout.shape.every((size, axis) => size === layout.planning_high[axis] - layout.planning_low[axis]);
new ResizeObserver(redraw).observe(stage);
moveTo(view.cursor);
if (controls) {
  planes.forEach(wire);
  activate(planes[0]);
  applyControls();
  document.addEventListener("keydown", onKey);
  controls.window.addEventListener("change", applyPreset);
  document.getElementById("controls").addEventListener("change", applyControls);
  controls.whole.addEventListener("click", reset);
  controls.closer.addEventListener("click", KEYS["+"]);
  controls.farther.addEventListener("click", KEYS["-"]);
}

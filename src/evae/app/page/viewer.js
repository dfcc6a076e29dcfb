// One image, with zoom, window and level, and the slices of a volume.
import { $, element } from "./dom.js";

const stage = $("#stage"), [zoom, level, width, axis, slice] = ["zoom", "level", "window", "axis", "slice"].map(id => $(`#${id}`));
let shown, pan = [0, 0], loading = false;
let chosen;  // The user's [level, window], which carries over to the next image.

/** A plane of an image, drawn and ready to show. */
export async function load(row, query = "") {
  const response = await fetch(`plane/${row}${query}`);
  if (!response.ok) throw new Error(`Image ${row} cannot be shown.`);
  const facts = JSON.parse(response.headers.get("X-Image")), bytes = await response.arrayBuffer();
  const canvas = element("canvas", { width: facts.width, height: facts.height });
  const plane = { ...facts, row, canvas, values: facts.bytes == 1 ? new Uint8Array(bytes) : new Uint16Array(bytes) };
  draw(plane);
  return plane;
}

export function show(plane, keepView = false) {
  shown = plane;
  stage.replaceChildren(...plane ? [plane.canvas] : []);
  if (!plane) return;
  if (!keepView) [zoom.value, axis.selectedIndex, pan] = [0, 0, [0, 0]];
  for (const control of document.querySelectorAll(".volume")) control.hidden = plane.depth == 1 && !keepView;
  Object.assign(slice, { max: plane.depth - 1, value: loading ? slice.value : plane.position });
  slice.nextElementSibling.value = `${plane.position + 1}/${plane.depth}`;
  redraw();
  place();
}

const windowOf = ({ window: [low, high] }) => chosen ?? [(low + high) / 2, high - low || 1];

function draw(plane) {
  const [centre, span] = windowOf(plane), { values, channels, low, high } = plane, top = 256 ** plane.bytes - 1;
  if (plane.drawn == `${centre} ${span}`) return;
  plane.drawn = `${centre} ${span}`;
  const grey = new Uint8ClampedArray(top + 1), image = new ImageData(plane.width, plane.height), { data } = image;
  for (let value = 0; value <= top; value++) grey[value] = 255 * ((low + (high - low) * value / top - centre) / span + .5);
  const green = channels > 1 ? 1 : 0, blue = 2 * green;
  for (let from = 0, to = 0; to < data.length; from += channels, to += 4) {
    data[to] = grey[values[from]];
    data[to + 1] = grey[values[from + green]];
    data[to + 2] = grey[values[from + blue]];
    data[to + 3] = 255;
  }
  plane.canvas.getContext("2d").putImageData(image, 0, 0);
}

function redraw() {
  const [centre, span] = windowOf(shown), range = shown.high - shown.low || 1;
  Object.assign(level, { min: Math.min(shown.low, centre), max: Math.max(shown.high, centre), value: centre });
  Object.assign(width, { min: range / 500, max: Math.max(1.5 * range, span), value: span });
  for (const control of [level, width]) control.nextElementSibling.value = range > 100 ? Math.round(control.value) : +(+control.value).toPrecision(3);
  draw(shown);
}

function place() {
  if (!shown) return;
  const scale = 2 ** zoom.value * Math.min(stage.clientWidth / shown.width, stage.clientHeight / (shown.height * shown.stretch));
  if (!+zoom.value) pan = [0, 0];
  shown.canvas.style.transform = `translate(-50%, -50%) translate(${pan[0]}px, ${pan[1]}px) scale(${scale}, ${scale * shown.stretch})`;
}

function zoomBy(steps, [x, y] = [0, 0]) {
  const before = +zoom.value;
  zoom.value = before + steps;
  const factor = 2 ** (zoom.value - before);
  pan = [x + (pan[0] - x) * factor, y + (pan[1] - y) * factor];
  place();
}

/** One request at a time, and then the latest position. */
async function cut(middle = false) {
  if (loading || !shown) return;
  const { row } = shown, asked = [axis.selectedIndex, slice.value].join();
  loading = true;
  const plane = await load(row, `?axis=${axis.selectedIndex}${middle ? "" : `&position=${slice.value}`}`).catch(() => {});
  loading = asked != [axis.selectedIndex, slice.value].join();
  if (plane && shown?.row == row) show(plane, true);
  const again = loading && shown?.row == row;
  loading = false;
  if (again) cut();
}

function scroll(steps) {
  if (shown?.depth > 1) slice.value = +slice.value + steps, cut();
}

function setWindow(centre, span) {
  chosen = [centre, Math.max(span, +width.min)];
  redraw();
}

export const keys = {
  "+": () => zoomBy(.5), "=": () => zoomBy(.5), "-": () => zoomBy(-.5),
  ArrowUp: () => scroll(1), ArrowDown: () => scroll(-1),
  v: () => $("#reset").click(),
};

zoom.oninput = place;
level.oninput = width.oninput = () => shown && setWindow(+level.value, +width.value);
slice.oninput = () => cut();
axis.onchange = () => cut(true);
$("#reset").onclick = () => {
  [chosen, zoom.value] = [undefined, 0];
  if (shown) redraw(), place();
};
new ResizeObserver(place).observe(stage);

const fromMiddle = ({ clientX, clientY }) => {
  const { left, top, width, height } = stage.getBoundingClientRect();
  return [clientX - left - width / 2, clientY - top - height / 2];
};
stage.onwheel = event => {
  event.preventDefault();
  if (shown?.depth > 1 && !event.ctrlKey) scroll(-Math.sign(event.deltaY));
  else zoomBy(-Math.sign(event.deltaY) / 4, fromMiddle(event));
};

// A drag pans, with the right button it sets the window, and two fingers zoom.
const pointers = new Map();
stage.oncontextmenu = event => event.preventDefault();
stage.onpointerdown = event => (stage.setPointerCapture(event.pointerId), pointers.set(event.pointerId, fromMiddle(event)));
stage.onpointerup = stage.onpointercancel = event => pointers.delete(event.pointerId);
stage.onpointermove = event => {
  const before = pointers.get(event.pointerId), now = fromMiddle(event);
  if (!before || !shown) return;
  const other = [...pointers.values()].find(each => each != before), [x, y] = [now[0] - before[0], now[1] - before[1]];
  pointers.set(event.pointerId, now);
  if (other) {
    const apart = point => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    const steps = Math.round(20 * Math.log2(apart(now))) / 20 - Math.round(20 * Math.log2(apart(before))) / 20;
    zoomBy(steps, other);
  } else if (event.buttons & 2) {
    setWindow(+level.value + y * width.value / 300, width.value * 2 ** (x / 200));
  } else {
    pan = [pan[0] + x, pan[1] + y];
    place();
  }
};

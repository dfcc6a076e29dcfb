const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const fields = all("#suggested [data-id]"), download = document.querySelector("#download");
const filled = () => fields.filter(field => field.value.trim());
const key = `evae-picks-${document.querySelector("#suggested")?.dataset.key}`;
function showPicks() {
  for (const field of fields) field.classList.toggle("picked", !!field.value.trim());
  download.disabled = !filled().length;
  document.querySelector("#picked").textContent = `${filled().length} of ${fields.length} labelled`;
}
// Only the labels are kept, by position: other local pages may be able to read this storage.
for (const field of fields) field.oninput = () => {
  showPicks();
  try { localStorage.setItem(key, JSON.stringify(fields.map(each => each.value))); } catch {}
};
if (download) window.onpageshow = () => {
  try { JSON.parse(localStorage.getItem(key)).forEach((value, number) => fields[number].value = value); } catch {}
  showPicks();
  setTimeout(showPicks);  // A browser restores forms after this event.
};
if (download) download.onclick = () => {
  const quoted = text => `"${text.replaceAll('"', '""')}"`;
  // An apostrophe keeps a spreadsheet from running a label as a formula. evae takes it off again.
  const inert = text => /^\s*[=+@-]/.test(text) && isNaN(text) ? `'${text}` : text;
  const rows = filled().map(field => `${quoted(field.dataset.id)},${quoted(inert(field.value))},${field.dataset.picked}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffid,label,picked\r\n", ...rows], { type: "text/csv" }));
  link.download = "new-labels.csv";
  link.click();
};

const large = document.querySelector("#large");
for (const button of all(".zoom")) button.onclick = () => {
  const { src, alt } = button.firstChild;
  Object.assign(large.querySelector("img"), { src, alt });
  large.querySelector("span").textContent = alt;
  large.showModal();
};
large.onclick = () => large.close();

const tip = document.querySelector("#tip"), map = document.querySelector("#dots"), dots = all("#dots circle");
let current;
const place = dot => [dot.cx.baseVal.value, dot.cy.baseVal.value];
function showDot(dot) {
  current?.classList.remove("current");
  current = dot;
  tip.hidden = !dot;
  if (!dot) return;
  dot.classList.add("current");
  const number = dots.indexOf(dot), columns = +tip.dataset.columns, [picture, id, answer] = tip.children;
  const share = position => `${100 * position / Math.max(1, columns - 1)}%`;
  picture.style.backgroundPosition = `${share(number % columns)} ${share(Math.floor(number / columns))}`;
  id.textContent = dot.dataset.id;
  answer.textContent = dot.dataset.class;
  const plane = tip.parentElement.getBoundingClientRect(), at = dot.getBoundingClientRect(), x = at.left - plane.left;
  tip.style.left = `${x < plane.width / 2 ? x + 20 : x - tip.offsetWidth - 10}px`;
  tip.style.top = `${Math.min(at.top - plane.top, plane.height - tip.offsetHeight)}px`;
}
function nearest([x, y], cost) {
  const costs = dots.map(dot => dot.matches(".faded") ? Infinity : cost(place(dot)[0] - x, place(dot)[1] - y));
  const least = Math.min(...costs);
  return least < Infinity ? dots[costs.indexOf(least)] : current;
}
if (map) {
  map.onpointermove = map.onpointerdown = event => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
    showDot(nearest([x, y], Math.hypot));
  };
  map.onpointerleave = event => { if (event.pointerType == "mouse") showDot(); };
  map.onblur = () => showDot();
  map.onkeydown = event => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way) return;
    event.preventDefault();
    const ahead = (x, y) => x * way[0] + y * way[1] > 0 ? Math.hypot(x, y) + Math.abs(x * way[1] - y * way[0]) : Infinity;
    showDot(current ? nearest(place(current), ahead) : nearest([450, 240], Math.hypot));
  };
  const legend = all(".legend button");
  for (const button of legend) button.onclick = () => {
    const only = button.ariaPressed != "true";
    for (const each of legend) each.ariaPressed = only && each == button;
    for (const dot of dots) dot.classList.toggle("faded", only && dot.dataset.number != button.dataset.number);
  };
}

const slider = document.querySelector("#slider");
if (slider) {
  slider.oninput = () => {
    for (const frames of all(".frames")) all("img", frames).forEach((frame, step) => frame.hidden = step != slider.value);
  };
  slider.oninput();
}

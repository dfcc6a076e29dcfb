const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const fields = all("#suggested [data-id]"), download = document.querySelector("#download");
const filled = () => fields.filter(field => field.value.trim());
for (const field of fields) field.oninput = () => {
  field.classList.toggle("picked", filled().includes(field));
  download.disabled = !filled().length;
  document.querySelector("#picked").textContent = `${filled().length} of ${fields.length} labelled`;
};
if (download) download.onclick = () => {
  const quoted = text => `"${text.replaceAll('"', '""')}"`;
  // An apostrophe keeps a spreadsheet from running a label as a formula. evae takes it off again.
  const inert = text => /^\s*[=+@-]/.test(text) && isNaN(text) ? `'${text}` : text;
  const rows = filled().map(field => `${quoted(field.dataset.id)},${quoted(inert(field.value))}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffid,label\r\n", ...rows], { type: "text/csv" }));
  link.download = "new-labels.csv";
  link.click();
};

const tip = document.querySelector("#tip");
all("circle").forEach((dot, number) => {
  dot.onpointerenter = () => {
    const columns = +tip.dataset.columns, share = position => `${100 * position / Math.max(1, columns - 1)}%`;
    const [picture, id, answer] = tip.children;
    picture.style.backgroundPosition = `${share(number % columns)} ${share(Math.floor(number / columns))}`;
    id.textContent = dot.dataset.id;
    answer.textContent = dot.dataset.class;
    tip.hidden = false;
    const plane = tip.parentElement.getBoundingClientRect(), at = dot.getBoundingClientRect();
    const x = at.left - plane.left;
    tip.style.left = `${x < plane.width / 2 ? x + 20 : x - tip.offsetWidth - 10}px`;
    tip.style.top = `${Math.min(at.top - plane.top, plane.height - tip.offsetHeight)}px`;
  };
  dot.onpointerleave = () => tip.hidden = true;
});

const slider = document.querySelector("#slider");
if (slider) {
  slider.oninput = () => {
    for (const frames of all(".frames")) all("img", frames).forEach((frame, step) => frame.hidden = step != slider.value);
  };
  slider.oninput();
}

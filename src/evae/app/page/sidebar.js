// How far the labelling has come: counts, the estimate, the classes and the full model.
import { $, element, thousands } from "./dom.js";

const TITLES = { multiclass: "Classes", multilabel: "Findings", ordinal: "Grades, from the lowest" };
let listed, drawn;

export function showSidebar(state, send) {
  const { estimate, training } = state;
  $("#count").textContent = `${thousands(state.labelled)} of ${thousands(state.images)} labelled`;
  $("#seen").textContent = [
    state.unsure && `${thousands(state.unsure)} can't be told.`,
    state.seen < state.to_see && `The model has seen ${thousands(state.seen)} of ${thousands(state.to_see)} images so far.`,
  ].filter(Boolean).join(" ");
  $("#estimate b").textContent = estimate?.value ?? "";
  $("#estimate span").textContent = estimate ? `${estimate.name} to expect on new images. 95% interval ${estimate.interval}.` : "An estimate of the model's accuracy comes with 20 labels.";
  $("#trend").textContent = estimate?.trend ?? "";
  if (drawn != (drawn = JSON.stringify([state.curve, estimate?.measure]))) drawCurve(estimate ? state.curve : [], estimate?.measure);

  $("#naming").hidden = !TITLES[state.task];
  $("#naming h2").textContent = TITLES[state.task];
  if (listed != (listed = JSON.stringify(state.classes.map(each => each.name)))) {
    $("#classes").replaceChildren(...state.classes.map(({ name }, position) => {
      const rename = async ({ target }) => {
        const wanted = target.value;
        target.value = name;
        target.blur();
        await send({ do: "rename", label: name, name: wanted });
      };
      return element("li", {},
        element("input", { value: name, ariaLabel: `Name of ${name}`, onchange: rename }), element("span"),
        element("button", { ariaLabel: `Move ${name} up`, disabled: !position, onclick: () => send({ do: "move", label: name }) }, "↑"));
    }));
  }
  document.querySelectorAll("#classes span").forEach((span, position) => span.textContent = thousands(state.classes[position].count));

  const running = ["fit", "predict"].includes(training.stage);
  $("#train").disabled = running || !state.labelled;
  $("#progress").hidden = !running;
  if (training.progress) $("#progress").value = training.progress;
  else $("#progress").removeAttribute("value");
  $("#training").textContent = training.stage == "done" ? `The model is in ${training.folder}.` : training.message;
  $("#report").hidden = !training.files.includes("report.html");
  $("#predictions").hidden = !training.files.includes("predictions.csv");
}

function drawCurve(points, measure) {
  const chart = $("#curve"), shape = (tag, attributes, text = "") => {
    const made = chart.appendChild(document.createElementNS(chart.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
  };
  chart.replaceChildren();
  chart.toggleAttribute("hidden", !points.length);
  if (!points.length) return;
  const [count, value] = points.at(-1), top = measure == "mae" ? +Math.max(...points.map(point => point[3])).toPrecision(2) || 1 : 1;
  const at = (labels, level) => [40 + 230 * labels / count, 120 - 112 * Math.min(1, Math.max(0, level / top))];
  for (const share of [0, .25, .5, .75, 1]) {
    const [, y] = at(0, share * top);
    shape("line", { x1: 40, x2: 270, y1: y, y2: y });
    shape("text", { x: 35, y: y + 4, "text-anchor": "end" }, measure == "balanced_accuracy" ? `${100 * share}%` : +(share * top).toPrecision(3));
  }
  const line = column => points.map(point => at(point[0], point[column]));
  shape("polygon", { points: [...line(2), ...line(3).reverse()].join(" ") });
  shape("polyline", { points: line(1).join(" ") });
  shape("circle", { cx: 270, cy: at(count, value)[1], r: 3.5 });
  for (const [x, text, anchor] of [[40, 0, "start"], [155, "Labels", "middle"], [274, thousands(count), "end"]]) {
    shape("text", { x, y: 138, "text-anchor": anchor }, text);
  }
}

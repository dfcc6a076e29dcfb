// Many images at once: those that look alike, or those that have a label.
import { $, element, spoken } from "./dom.js";

let tiles = [];

export const selected = () => tiles.filter(tile => tile.button.ariaPressed == "true").map(tile => tile.item);
export const count = () => tiles.length;

export function fill(items, { pressed, adding, open, changed }) {
  if (!adding) tiles = [], $("#grid").replaceChildren();
  for (const item of items) {
    const caption = element("span"), toggle = () => (button.ariaPressed = button.ariaPressed != "true", changed());
    const button = element("button", { className: "pick", ariaPressed: pressed, title: item.id, onclick: toggle },
      element("img", { src: `thumbnail/${item.row}`, alt: item.id, loading: "lazy" }), caption);
    $("#grid").append(element("div", { className: "tile" }, button,
      element("button", { className: "open", ariaLabel: `Open ${item.id}`, onclick: () => open(item) }, "Open")));
    tiles.push({ item, button, caption });
  }
  tiles.forEach(describe);
}

/** Shows the labels that these items have now, and lets go of them. */
export function update(items) {
  for (const tile of tiles) {
    const now = items.find(item => item.row == tile.item.row);
    if (now) Object.assign(tile.item, { label: now.label, guess: null }), tile.button.ariaPressed = false, describe(tile);
  }
}

function describe({ item, caption }) {
  caption.replaceChildren(element("b", {}, spoken(item.label) || "\u00a0"));
  if (item.guess) caption.append(element("div", { className: "doubt" }, `Looks like ${spoken(item.guess)}`));
}

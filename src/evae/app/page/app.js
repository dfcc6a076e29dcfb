// What is on screen, what the keys do, and the order in which the server hears of it.
import { $, element, spoken, thousands } from "./dom.js";
import * as grid from "./grid.js";
import { showSidebar } from "./sidebar.js";
import * as viewer from "./viewer.js";

const DOUBLE_CLICK = 400, POLL = 400, AHEAD = 3;  // Milliseconds, twice; and images.
const SILENT = "evae does not answer. Start `evae label` again, and open the address that it prints.";

let state, current, anchor, view, choices;
let queue = [];  // Picks whose images are ready.
let saving = Promise.resolve(), pending = 0, lastClick = -Infinity;
const planes = new Map(), answered = new Set(), failed = [], findings = new Set();

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => { throw new Error(SILENT); });
  const body = await response.json().catch(() => ({ error: SILENT }));
  if (!response.ok || body.error) throw new Error(body.error);
  return body;
}

function complain(text) {
  Object.assign($("#error"), { hidden: !text, textContent: text });
}

function showSaved(text, className = "") {
  Object.assign($("#saved"), { textContent: text, className });
}

/** Commands go one at a time. It gives the answer, or nothing after it has said why there is none. */
function send(command, what = "") {
  pending++;
  if (!failed.length) showSaved("Saving…", "pending");
  return saving = saving.then(async () => {
    try {
      const body = JSON.stringify(command.do == "undo" ? { ...command, number: state.undoable ?? 0 } : command);
      const answer = await ask("command", { method: "POST", body, keepalive: body.length < 9000 });
      take(answer.state);
      return answer;
    } catch (error) {
      failed.push(what);
      const names = failed.filter(Boolean).join(", ");
      complain(`Not saved${names && `: ${names}`}. ${error.message}`);
      showSaved("Not saved", "failed");
    } finally {
      if (!--pending && !failed.length) showSaved(`Saved in ${state.sheet}`);
    }
  });
}

/** The user acts again, and so has had the chance to read the last failure. */
function act(command, what) {
  if (!pending) failed.length = 0, complain("");
  return send(command, what);
}

function take(next) {
  if (state && next.version < state.version) return;
  state = next;
  document.title = `Labelling ${$("#name").textContent = state.name}`;
  $("#doubts").textContent = state.doubts || "";
  $("#missing").hidden = !state.missing;
  $("#missing span").textContent = `${thousands(state.missing)} labels that were given here are no longer in ${state.sheet}. Was an older copy saved over it?`;
  $("#notes").replaceChildren(...state.notes.map(note => element("p", {}, note)));
  showSidebar(state, act);
  showAnswers();
  prepare();
}

function planeOf(row) {
  if (!planes.has(row)) planes.set(row, viewer.load(row).catch(error => { planes.delete(row); throw error; }));
  return planes.get(row);
}

/** Loads the next images, so that a key has only to swap them in. Until then the earlier picks stand. */
async function prepare() {
  const isNew = pick => !answered.has(pick.row) && pick.row != current?.row;
  const asked = state, wanted = state.picks.filter(isNew).slice(0, AHEAD);
  let ready = [];
  for (const pick of wanted) {
    const plane = await planeOf(pick.row).catch(() => {});
    if (asked.version != state.version) return;
    ready = [...ready, { ...pick, plane }].filter(each => each.plane && isNew(each));
    if (ready.length && !current) return queue = ready, advance(), prepare();
  }
  queue = ready;
  for (const row of planes.keys()) if (!wanted.some(pick => pick.row == row)) planes.delete(row);
  $("#finished").hidden = !!current || state.picks.length > 0;
  $("#unskip").hidden = !state.skipped;
}

function advance(item = queue.shift()) {
  current = item;
  queue = queue.filter(pick => pick.row != item?.row);
  findings.clear();
  for (const name of state.task == "multilabel" && item?.label.split("|") || []) findings.add(name);
  $("#number").value = state.task == "regression" && item?.label != "?" && item?.label || "";
  $("#id").textContent = item?.id ?? "";
  if (item) $("#finished").hidden = true;
  viewer.show(item?.plane);
  showAnswers();
}

async function open(item) {
  const plane = await planeOf(item.row).catch(() => complain(SILENT));
  if (plane) advance({ ...item, plane }), location.hash = "label";
}

const targets = () => view == "label" ? current ? [current] : [] : grid.selected();

/** What Enter gives, and the words on its button. */
function proposal() {
  const named = state.classes.map(each => each.name).filter(name => findings.has(name)), typed = $("#number").value.trim();
  if (view == "alike" && anchor && !named.length && !typed) return [anchor.label, "Confirm"];
  if (state.task == "multilabel") return [named.join("|") || "No Finding", named.length ? "Save" : "No finding"];
  if (state.task == "regression") return [typed, "Save"];
  const guess = view == "label" && state.classes.some(each => each.name == current?.guess) && current.guess;
  return guess ? [guess, "Accept"] : [];
}

function showAnswers() {
  const names = state.task == "regression" ? [] : state.classes.map(each => each.name), none = !targets().length;
  if (choices != (choices = JSON.stringify(names))) {
    $("#choices").replaceChildren(...names.map((name, position) => element("button", { onclick: event => choose(name, event) },
      ...position < 10 ? [element("kbd", {}, `${(position + 1) % 10}`), " "] : [], name)));
  }
  [...$("#choices").children].forEach((button, position) => {
    button.disabled = none;
    if (state.task == "multilabel") button.ariaPressed = findings.has(names[position]);
  });
  const [label, words] = proposal();
  Object.assign($("#confirm"), { hidden: !words, disabled: none || !label }).firstChild.textContent = words;
  $("#number").hidden = state.task != "regression";
  $("#unsure").disabled = none;
  $("#skip").hidden = view != "label";
  $("#undo").disabled = !state.undoable && !pending;
  $("#hint").textContent = !names.length && state.task != "regression" ? "Add the first names beside or below this."
    : view != "label" ? `${targets().length} selected.`
    : current?.label ? `Now labelled ${spoken(current.label)}.`
    : current?.guess ? `The model's guess: ${spoken(current.guess)}.`
    : current?.picked == "random" ? "Picked at random, so no guess is shown." : "";
}

function choose(name, event) {
  if (state.task != "multilabel") return answer(name, event);
  if (!findings.delete(name)) findings.add(name);
  showAnswers();
}

/** The second half of a double click would fall on an image that has not been seen. */
function isRepeat(event) {
  if (!event?.detail) return false;
  if (event.timeStamp - lastClick < DOUBLE_CLICK) return true;
  lastClick = event.timeStamp;
}

async function answer(label, event, command = "label") {
  const items = targets(), single = view == "label";
  if (!items.length || isRepeat(event)) return;
  if (single) answered.add(current.row), advance();
  const seen = Object.fromEntries(items.map(item => [item.row, item.label]));
  const what = command == "label" && (items[1] ? `${items.length} labels` : items[0].id) || "";
  const saved = await act({ do: command, seen, label, picked: items[0].picked }, what);
  for (const item of items) answered.delete(item.row);
  if (saved && command == "label") {
    grid.update(items.map(item => ({ ...item, label })));
    if (label != "?" && view != "alike") anchor = { ...items[0], label };
    if (!single) findings.clear(), $("#number").value = "";
  }
  showAnswers();
  prepare();
}

async function undo(event) {
  if (isRepeat(event) || $("#undo").disabled) return;
  const items = (await act({ do: "undo" }))?.result ?? [];
  grid.update(items);
  if (items.some(item => item.row == anchor?.row)) anchor = undefined;
  if (view == "label" && items.length == 1) await open(items[0]);
  showAnswers();
}

async function showView(adding = false) {
  const asked = view = ["alike", "review"].find(name => location.hash == `#${name}`) ?? "label";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash == `#${view}` ? "page" : null;
  [$("#single").hidden, $("#many").hidden, $("#more").hidden] = [view != "label", view == "label", true];
  if (!adding) grid.fill([], {});
  showAnswers();
  if (view == "label") return;
  try {
    await saving;
    anchor ??= view == "alike" ? (await ask("review")).find(item => item.label != "?" && !item.guess) : undefined;
    $("#about").textContent = view == "review" ? "Likely mistakes come first, and then the latest. Select images to give them another label."
      : anchor ? `These look like ${anchor.id}, which is ${spoken(anchor.label)}. Unselect those that are not, and confirm the rest.`
      : "Label an image first, and those that look like it are shown here.";
    const items = view == "review" ? await ask(`review?start=${grid.count()}`) : anchor ? await ask(`look-alikes/${anchor.row}`) : [];
    if (asked != view) return;
    grid.fill(items, { pressed: view == "alike", adding, open, changed: showAnswers });
    $("#more").hidden = view != "review" || grid.count() >= state.labelled + state.unsure;
  } catch (error) {
    $("#about").textContent = error.message;
  }
  showAnswers();
}

$("#confirm").onclick = event => answer(proposal()[0], event);
$("#unsure").onclick = event => answer("?", event);
$("#skip").onclick = event => answer("", event, "skip");
$("#undo").onclick = undo;
$("#more").onclick = () => showView(true);
$("#number").oninput = showAnswers;
for (const name of ["train", "restore", "forget", "unskip"]) $(`#${name}`).onclick = () => act({ do: name });
$("#add").onsubmit = async event => {
  event.preventDefault();
  const [field] = event.target, name = field.value;
  field.value = "";
  field.blur();
  await act({ do: "add", name });
};

const KEYS = {
  c: () => $("#unsure").click(), s: () => view == "label" && $("#skip").click(), u: undo, t: () => $("#train").click(),
  n: () => $("#add input").focus(), Enter: () => $("#confirm").click(), Escape: () => location.hash = "label",
  g: () => location.hash = "alike", r: () => location.hash = "review",
};
document.onkeydown = event => {
  const { target } = event, key = event.key.length == 1 ? event.key.toLowerCase() : event.key;
  const digit = /^(Digit|Numpad)\d$/.test(event.code) && !event.shiftKey ? event.code.at(-1) : key;
  if (!state || event.ctrlKey || event.metaKey || event.altKey || target.matches("aside input")) return;
  // Enter belongs to a link or a button that was reached with Tab, and arrows to a slider.
  if (key == "Enter" ? target.matches("a, button:not(.pick)") && target.matches(":focus-visible") && tabbed : key.startsWith("Arrow") && target.matches("input, select")) return;
  if (state.task == "regression" && /^[\d.,-]$|^Backspace$/.test(key)) return $("#number").focus();
  const action = /^\d$/.test(digit) ? () => $("#choices").children[(+digit + 9) % 10]?.click() : KEYS[key] ?? (view == "label" && viewer.keys[key]);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || viewer.keys[key]) action();
};
let tabbed = false;
addEventListener("keyup", event => tabbed ||= event.key == "Tab");
addEventListener("pointerdown", () => tabbed = false);
addEventListener("beforeunload", event => pending && event.preventDefault());
addEventListener("hashchange", () => showView());

async function poll() {
  try {
    const first = !state;
    take(await ask("state"));
    if (first) showView();
    if ($("#error").textContent == SILENT) complain("");
  } catch (error) {
    if ($("#error").hidden) complain(error.message);
  }
  setTimeout(poll, POLL);
}
poll();

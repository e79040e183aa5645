// Which piece is shown, and what each key and button does.

import * as show from "./show.js";
import { ask, changesFor, decision, inTurn, labelOf, refresh, save, shapeOf, store } from "./store.js";
import { Viewer } from "./viewer.js";

const { $, fill, make } = show;
const ROWS = 100; // of the list, at a time
const AHEAD = 3; // pieces that are fetched before they are asked for
const KEYS = [
  ["Enter", "Accept the guess, and go on"],
  ["1 to 9", "Give that class, and go on"],
  ["0", "Take your label away"],
  ["→ ←", "The next piece, and the one before"],
  ["U", "Undo"],
  ["A, S, N", "Add a class, a statue or a note"],
  ["/", "Search"],
  ["C, T", "Colour by part; turn the piece over"],
  ["Drag, scroll", "Turn and zoom. With Shift, dragging moves it; a double click resets it"],
];
const FILTERS = {
  "To do, doubtful first": (piece) => !labelOf(piece.id),
  "Labelled": (piece) => labelOf(piece.id),
  "The model disagrees": (piece) => labelOf(piece.id) && labelOf(piece.id) !== piece.answer,
  "Unfamiliar": (piece) => !piece.answer,
  "With a note": (piece) => decision(piece.id).note,
  "All": () => true,
};

const viewer = new Viewer($("canvas"), show.showScale);
const ticked = new Set();
const visited = [];
let current = null;
let similar = [];
let rows = ROWS;
let byPart = false;
let isCutOff = false;
let hasChosen = false; // whether the user has picked a place in the list

function filters() {
  const ofClass = (name) => (piece) => (labelOf(piece.id) || piece.answer) === name;
  return { ...FILTERS, ...Object.fromEntries(store.classes.map((name) => [`Class: ${name}`, ofClass(name)])) };
}

/** The pieces that the search and the filter leave, those most worth a look first. */
function queue() {
  const fits = filters()[$("filter").value] ?? Object.values(FILTERS)[0];
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFound = (piece) => {
    const text = [piece.name, ...Object.values(decision(piece.id))].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return store.ranked.filter((piece) => fits(piece) && (!words.length || isFound(piece)));
}

/** The queue from the piece after the current one, and round again. */
function upcoming() {
  const ids = queue().map((piece) => piece.id);
  const place = ids.indexOf(current);
  const round = [...ids.slice(place + 1), ...ids.slice(0, Math.max(place, 0))];
  if (hasChosen) return round;
  // The first piece was opened before the rest were read, and more doubtful ones may have come since.
  const seen = new Set([current, ...visited]);
  return [...ids.filter((id) => !seen.has(id)), ...round.filter((id) => seen.has(id))];
}

function render() {
  const chosen = $("filter").value;
  const counted = ([name, fits]) => make("option", { value: name }, `${name} (${store.pieces.filter(fits).length})`);
  fill($("filter"), Object.entries(filters()).map(counted));
  if (chosen in filters()) $("filter").value = chosen;
  const pieces = queue();
  if (current === null && pieces.length) return open(pieces[0].id);
  show.showHeader();
  show.showQueue(pieces.slice(0, rows), current);
  $("more").hidden = pieces.length <= rows;
  $("panel").hidden = $("alike").hidden = $("tools").hidden = current === null;
  $("legend").hidden = !byPart || current === null;
  $("name").textContent = store.pieces[current]?.name ?? "";
  if (current === null) {
    const isWaiting = store.progress.busy && !$("search").value;
    $("empty").textContent = isWaiting ? "Reading the scans…" : "No piece is left in this list.";
  } else {
    show.showPiece(store.pieces[current], ticked.size);
    show.showSimilar(similar, ticked);
  }
}

function open(id, remember = true) {
  if (remember && current !== null && current !== id) visited.push(current);
  if (document.activeElement.matches("#statue, #note")) document.activeElement.blur();
  current = id ?? null;
  similar = [];
  ticked.clear();
  viewer.show(null);
  viewer.reset();
  if (current !== null) {
    drawPiece();
    findSimilar();
  }
  render();
  const row = $("queue").querySelector('[aria-current="true"]');
  if (row) $("queue").scrollTop = row.offsetTop - $("queue").offsetTop - $("queue").clientHeight / 2;
}

async function drawPiece() {
  const [id, parts] = [current, byPart];
  const isWanted = () => id === current && parts === byPart;
  $("empty").textContent = viewer.shape ? "" : "Reading the scan…";
  try {
    const shape = await shapeOf(id, parts);
    if (!isWanted()) return;
    viewer.show(shape, Object.values(store.legend));
    $("empty").textContent = viewer.gl ? "" : "Switch WebGL on in this browser to see the piece.";
  } catch (error) {
    if (isWanted()) $("empty").textContent = error.message;
  }
  for (const next of upcoming().slice(0, AHEAD)) {
    if (isWanted()) await shapeOf(next, parts).catch(() => {});
  }
}

async function findSimilar() {
  const id = current;
  const found = await ask(`similar?id=${id}`).then((reply) => reply.json(), () => []);
  if (id === current && !ticked.size) {
    similar = found;
    render();
  }
}

function complain(message) {
  $("trouble").hidden = !message;
  $("trouble").textContent = message;
}

/** Writes the changes, and only then calls `after`. */
function record(plan, said, after) {
  return inTurn(async () => {
    const changes = plan();
    if (!changes) return;
    $("saved").textContent = "Saving…";
    try {
      await save(changes);
      complain("");
      $("saved").textContent = `Saved in ${store.labels}: ${said(changes)}`;
      after(changes);
    } catch (error) {
      complain(`Not saved. ${error.message}`);
      // What someone else has changed since is no longer ours to undo.
      const stands = ({ id, to }) => Object.entries(to).every(([key, value]) => decision(id)[key] === value);
      while (store.undoable.length && !store.undoable.at(-1).every(stands)) store.undoable.pop();
      $("saved").textContent = "";
    }
    render();
  });
}

const named = (changes) => (changes.length > 1 ? `${changes.length} pieces` : store.pieces[changes[0].id].name);

function label(name) {
  if (current === null || name == null) return;
  const [id, others] = [current, [...ticked]];
  const [next] = upcoming().filter((each) => !others.includes(each));
  // A second key before the page has moved on was meant for a piece that nobody has seen yet.
  const plan = () => id === current && changesFor([id, ...others], { label: name });
  return record(plan, (changes) => `${named(changes)}, ${name || "no label"}.`, (changes) => {
    store.undoable.push(changes);
    if (name && id === current) open(next);
  });
}

function annotate(field, id) {
  const to = { [field]: $(field).value.trim() };
  const ids = field === "statue" && id === current ? [id, ...ticked] : [id];
  record(() => changesFor(ids, to), (changes) => `the ${field} of ${named(changes)}.`, (changes) => store.undoable.push(changes));
}

function undo() {
  const plan = () => store.undoable.at(-1)?.map(({ id, to, was }) => ({ id, to: was, was: to }));
  record(plan, (changes) => `${named(changes)}, as before.`, (changes) => {
    store.undoable.pop();
    open(changes[0].id);
  });
}

async function learn() {
  $("learn").disabled = true;
  const caption = $("learn").textContent;
  $("learn").textContent = "Learning…";
  try {
    await inTurn(() => {}); // decisions that are on their way count too
    const lesson = await (await ask("learn", {})).json();
    await inTurn(refresh);
    render();
    show.showLesson(lesson);
  } catch (error) {
    show.showDialog("Nothing was learnt", error.message);
  }
  Object.assign($("learn"), { disabled: false, textContent: caption });
}

async function poll() {
  try {
    const known = store.pieces.length;
    if (await inTurn(refresh)) render();
    if (current !== null && store.pieces.length > known && (known < 100 || !store.progress.busy)) findSimilar();
    if (isCutOff) complain("");
    isCutOff = false;
  } catch (error) {
    isCutOff = true;
    complain(error.message);
  }
  setTimeout(poll, store.pieces.length ? 1000 : 200);
}

const middle = (box) => (box.left + box.right) / 2;
const CLICKS = {
  accept: () => label(labelOf(current) || store.pieces[current].answer),
  next: () => upcoming().length && open(upcoming()[0]),
  previous: () => visited.length && open(visited.pop(), false),
  undo,
  learn,
  flip: () => viewer.rotate(180, 0),
  closer: () => viewer.magnify(1.4),
  farther: () => viewer.magnify(1 / 1.4),
  help: () => show.showDialog("Keys", show.table(["Key", "What it does"], KEYS)),
  failed: () => show.showDialog("These scans could not be read", ...store.failures),
  paint() {
    byPart = !byPart;
    $("paint").setAttribute("aria-pressed", byPart);
    drawPiece();
    render();
  },
  tick() {
    const strip = $("similar").getBoundingClientRect();
    const isInSight = (card) => Math.abs(middle(card.getBoundingClientRect()) - middle(strip)) < strip.width / 2;
    const ids = [...$("similar").querySelectorAll("button")].filter(isInSight).map((card) => Number(card.dataset.id));
    if (ticked.size) ticked.clear();
    else for (const id of ids) if (!labelOf(id)) ticked.add(id);
    render();
  },
  more() {
    rows += 5 * ROWS;
    render();
  },
};
const BUTTON_KEYS = { enter: "accept", arrowright: "next", arrowleft: "previous", c: "paint", t: "flip", "+": "closer", "-": "farther" };
const FIELD_KEYS = { a: "new-class", s: "statue", n: "note", "/": "search" };

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail) button.blur(); // after a click, Enter accepts and does not click again
  hasChosen ||= Boolean(button.closest("#queue"));
  if (button.dataset.id) open(Number(button.dataset.id));
  else if (button.dataset.label) label(button.dataset.label === labelOf(current) && !ticked.size ? "" : button.dataset.label);
  else CLICKS[button.id]?.();
});

document.addEventListener("keydown", (event) => {
  const [key, target] = [event.key.toLowerCase(), event.target];
  if ($("dialog").open || event.isComposing) return;
  if (target.matches("select, input:not([type=checkbox])")) {
    if (key === "escape" || (key === "enter" && !target.form)) target.blur();
    return;
  }
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isChord ? key !== "z" : key === "enter" && target.matches("button")) return;
  if (event.repeat && !key.startsWith("arrow")) return; // a held key must not label piece after piece
  if (isChord || key === "u") undo();
  else if (key === "?") CLICKS.help();
  else if (key in FIELD_KEYS) $(FIELD_KEYS[key]).focus();
  else if (/^\d$/.test(key)) label(key === "0" ? "" : store.classes[key - 1]);
  else if (key in BUTTON_KEYS && current !== null && !$(BUTTON_KEYS[key]).hidden) CLICKS[BUTTON_KEYS[key]]();
  else return;
  event.preventDefault();
});

$("adding").onsubmit = (event) => {
  event.preventDefault();
  const name = $("new-class").value.trim();
  $("new-class").value = "";
  $("new-class").blur();
  if (name) label(name);
};
for (const field of ["statue", "note"]) $(field).onchange = () => annotate(field, current);
$("similar").onchange = ({ target }) => {
  ticked[target.checked ? "add" : "delete"](Number(target.value));
  render();
};
$("search").oninput = () => {
  hasChosen = true;
  if ($("search").value && !$("filter").selectedIndex) $("filter").value = "All";
  open(queue()[0]?.id);
};
$("filter").onchange = () => {
  hasChosen = true;
  $("filter").blur();
  open(queue()[0]?.id);
};
$("dialog").onclose = () => document.activeElement.blur();
poll();

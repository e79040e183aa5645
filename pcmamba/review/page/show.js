// Turns the store into elements. Names only ever become text nodes, never markup.

import { decision, labelOf, store } from "./store.js";

export const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const size = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const percent = (share) => `${Math.round(100 * share)}\u00a0%`;
const sentence = (text) => (text ? `${text[0].toUpperCase()}${text.slice(1)}.` : "");
const shortName = (piece) => piece.name.split("/").at(-1);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves equal elements alone, so that a refresh does not swallow a click or close a menu. */
export function fill(parent, children) {
  const isSame = (child, place) => child.isEqualNode(parent.children[place]);
  if (children.length !== parent.children.length || !children.every(isSame)) {
    parent.replaceChildren(...children);
  }
}

function button(data, ...children) {
  const element = make("button", {}, ...children);
  Object.assign(element.dataset, data);
  return element;
}

function tag(piece) {
  const label = labelOf(piece.id);
  const text = label ? `✓ ${label}` : piece.answer ? `${piece.answer}?` : "unfamiliar";
  return make("span", { className: `tag cut ${label ? "mine" : piece.verdict}` }, text);
}

export function showHeader() {
  const { done, files, busy } = store.progress;
  const labelled = store.pieces.filter((piece) => labelOf(piece.id)).length;
  const reading = busy ? ` · read ${number(done)} of ${number(files)} scans` : "";
  document.title = `${store.folder} · review`;
  $("folder").textContent = store.folder;
  $("progress").textContent = `${number(labelled)} of ${number(store.pieces.length)} labelled${reading}`;
  $("failed").hidden = !store.failures.length;
  $("failed").textContent = `${number(store.failures.length)} could not be read`;
  $("undo").disabled = !store.undoable.length;
  $("paint").hidden = !Object.keys(store.legend).length;
  fill($("legend"), Object.entries(store.legend).map(([name, colour]) => {
    const dot = make("i");
    dot.style.background = `rgb(${colour})`;
    return make("li", {}, dot, name);
  }));
  const statues = new Set(Object.values(store.decisions).map((each) => each.statue));
  fill($("statues"), [...statues].filter(Boolean).map((value) => make("option", { value })));
}

export function showQueue(pieces, current) {
  fill($("queue"), pieces.map((piece) => {
    const name = make("span", { className: "cut", title: piece.name }, shortName(piece));
    const row = button({ id: piece.id }, name, tag(piece));
    row.setAttribute("aria-current", piece.id === current);
    return make("li", {}, row);
  }));
}

export function showPiece(piece, ticked) {
  const label = labelOf(piece.id);
  const chances = new Map(piece.answer ? piece.chances : []);
  $("who").textContent = store.model ? "Your model says" : "The model says";
  $("answer").className = piece.verdict ?? "";
  $("guess").textContent = piece.answer ?? "No guess";
  $("verdict").textContent = piece.verdict ?? "";
  $("reason").textContent = sentence(piece.reason);
  $("asking").textContent = ticked ? `Your label, for this and ${ticked} ticked` : "Your label";
  fill($("classes"), store.classes.map((name, place) => {
    const key = place < 9 ? [make("kbd", {}, place + 1)] : [];
    const chance = name === label ? "✓ yours" : chances.has(name) ? percent(chances.get(name)) : "";
    const choice = button({ label: name }, ...key, make("span", { className: "cut" }, name), chance);
    choice.setAttribute("aria-pressed", name === label);
    choice.style.setProperty("--chance", `${100 * (chances.get(name) ?? 0)}%`);
    return choice;
  }));
  const offered = label || piece.answer;
  $("accept").disabled = !offered;
  const text = make("span", {}, offered ? `${label ? "Keep" : "Accept"} ${offered} ` : "Choose a class ");
  fill($("accept"), offered ? [text, make("kbd", {}, "Enter")] : [text]);
  for (const field of ["statue", "note"]) {
    if (document.activeElement !== $(field)) $(field).value = decision(piece.id)[field];
  }
  const sizes = {
    Size: [piece.length, piece.width, piece.depth].map(size).join(" × "),
    Area: size(piece.area),
    Wall: piece.thickness && size(piece.thickness),
    "Set aside": piece.removed.join(", "),
  };
  const known = Object.entries(sizes).filter(([, value]) => value);
  fill($("sizes"), known.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  $("surface").textContent = piece.surface && `Its surface: ${piece.surface.replaceAll(" %", "\u00a0%")}.`;
}

export function showSimilar(similar, ticked) {
  fill($("similar"), similar.filter(({ id }) => store.pieces[id]).map(({ id, similarity }) => {
    const piece = store.pieces[id];
    const picture = make("img", { src: `thumbnail?id=${id}`, alt: "", loading: "lazy" });
    const card = button({ id }, picture, make("span", { className: "cut" }, shortName(piece)), tag(piece));
    card.title = `${piece.name}: similarity ${similarity.toFixed(2)}`;
    const box = make("input", { type: "checkbox", value: id, ariaLabel: `Tick ${piece.name}` });
    return make("li", {}, card, box);
  }));
  for (const box of $("similar").querySelectorAll("input")) box.checked = ticked.has(Number(box.value));
}

/** A bar of 1, 2 or 5 times a power of ten, and at most 120 pixels. */
export function showScale(unitsPerPixel) {
  $("scale").hidden = !unitsPerPixel;
  if (!unitsPerPixel) return;
  const most = 120 * unitsPerPixel;
  const length = [5, 2, 1].map((digit) => digit * 10 ** Math.floor(Math.log10(most))).find((each) => each <= most);
  $("bar").style.width = `${length / unitsPerPixel}px`;
  $("length").textContent = `${size(length)} in the scan's unit`;
}

export function showDialog(title, ...content) {
  const blocks = content.filter(Boolean).map((each) => (each.tagName ? each : make("p", {}, each)));
  $("content").replaceChildren(make("h2", {}, title), ...blocks);
  $("dialog").showModal();
}

export function table(headings, rows) {
  const row = (kind, cells) => make("tr", {}, ...cells.map((cell) => make(kind, {}, cell)));
  return make("table", {}, row("th", headings), ...rows.map((cells) => row("td", cells)));
}

export function showLesson(lesson) {
  const total = (key) => lesson.classes.reduce((sum, each) => sum + each[key], 0);
  const right = (count, scored) => (scored ? `${count} of ${scored} (${percent(count / scored)})` : "-");
  const row = (name, get) => [name, get("pieces"), right(get("before"), get("scored")), right(get("after"), get("scored"))];
  const rows = lesson.classes.map((each) => row(each.name, (key) => each[key]));
  showDialog(
    `Learnt from ${number(total("pieces"))} labels`,
    table(["Class", "Labels", "Old model right", "New model right"], [...rows, row(make("b", {}, "All"), total)]),
    ...lesson.remarks,
    `The guesses on this page are now the new model's. It is saved as ${lesson.file}.`,
  );
}

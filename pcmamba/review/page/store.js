// What the server knows. The page shows a decision only once it has come back from the file.

import { unpack } from "./viewer.js";

const UNDECIDED = { label: "", statue: "", note: "" };
const SHAPES_KEPT = 12;
const VERDICTS = { unfamiliar: 1, confident: 2 };
const certainty = (piece) => (VERDICTS[piece.verdict] ?? 0) + piece.chances[0][1];
const SPOT_CHECK = 4; // every fourth piece
const shapes = new Map();
let last = Promise.resolve();

export const store = { pieces: [], ranked: [], decisions: {}, classes: [], spelt: {}, lessons: 0, undoable: [] };
export const decision = (id) => store.decisions[id] ?? UNDECIDED;
/** The class of a piece's label, which the file may spell otherwise. */
export const labelOf = (id) => decision(id).label && store.spelt[decision(id).label];

export async function ask(path, body) {
  let response;
  try {
    response = await fetch(path, body && { method: "POST", body: JSON.stringify(body) });
  } catch {
    throw new Error("pcm review has stopped. Start it again: all that was shown as saved is kept.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Runs `work` after all that came before, so that quick keys and slow replies keep their order. */
export function inTurn(work) {
  const result = last.then(work);
  last = result.catch(() => {});
  return result;
}

/** Doubtful pieces first, with spot checks of clear ones: from hard pieces alone, a model could learn no verdicts. */
function worthALook(pieces) {
  const doubtful = [...pieces].sort((a, b) => certainty(a) - certainty(b));
  const scattered = (piece) => (piece.id * 0.618) % 1;
  const clear = doubtful.splice(Math.ceil(pieces.length / 2)).sort((a, b) => scattered(a) - scattered(b));
  const ranked = [];
  for (const piece of doubtful) {
    ranked.push(piece);
    if (ranked.length % SPOT_CHECK === SPOT_CHECK - 1 && clear.length) ranked.push(clear.shift());
  }
  return [...ranked, ...clear.sort((a, b) => certainty(a) - certainty(b))];
}

export async function refresh() {
  const path = `state?have=${store.pieces.length}&lessons=${store.lessons}`;
  const { start, pieces, ...rest } = await (await ask(path)).json();
  const told = JSON.stringify(rest);
  const hasChanged = pieces.length > 0 || told !== store.told;
  pieces.forEach((piece, offset) => (store.pieces[start + offset] = { ...piece, id: start + offset }));
  if (pieces.length) store.ranked = worthALook(store.pieces);
  Object.assign(store, rest, { told });
  return hasChanged;
}

/** The changes that give the pieces `ids` the fields in `to`, from what the page shows now. */
export function changesFor(ids, to) {
  const was = (id) => Object.fromEntries(Object.keys(to).map((key) => [key, decision(id)[key]]));
  return ids.map((id) => ({ id, to, was: was(id) }));
}

export async function save(changes) {
  try {
    await ask("decide", changes);
  } finally {
    await refresh();
  }
}

export function shapeOf(id, parts) {
  const path = `shape?id=${id}&parts=${Number(parts)}`;
  const shape = shapes.get(path) ?? ask(path).then((reply) => reply.arrayBuffer()).then(unpack);
  shapes.delete(path);
  shapes.set(path, shape);
  shape.catch(() => shapes.delete(path));
  if (shapes.size > SHAPES_KEPT) shapes.delete(shapes.keys().next().value);
  return shape;
}

// The page keeps a frame for each action, so that Back can undo any of them, and asks the server for the next.
// A frame is the server's answer, with the `controls` and the `start` that led to it, and the `ghost` of the run before.
import { colour, drawMixture, drawSlice, drawTrace } from "./charts.js";
import { Handles } from "./handles.js";
import * as words from "./words.js";

const MOST_FRAMES = 1000;
const byId = (id) => document.getElementById(id);
const data = await (await fetch("data")).json();
const handles = new Handles(byId("handles"), data.ranges, move);
const frames = [], current = () => frames.at(-1);
const records = new Map(); // The highest sound ending of each objective, which may beat the server's search.
let queue = Promise.resolve(), nWaiting = 0, playing = null, moves = [];

function readControls() {
  const assignment = document.querySelector("[name=assignment]:checked").value;
  return { k: Number(byId("k").value), assignment, accelerate: byId("accelerate").checked, guard: byId("guard").checked };
}

function showControls({ k, assignment, accelerate, guard }) {
  if (readControls().k !== k) byId("k").value = k;
  document.querySelector(`[value=${assignment}]`).checked = true;
  Object.assign(byId("accelerate"), { checked: accelerate, disabled: assignment !== "soft" });
  Object.assign(byId("guard"), { checked: guard, disabled: assignment === "kmeans" });
}

const write = (id, text) => Object.assign(byId(id), { textContent: text, hidden: text === "" });

class Refusal extends Error {}

// Actions run in turn, so that each goes on from the last one's answer. After one that fails, the controls go back.
function later(action) {
  document.body.dataset.busy = ++nWaiting;
  queue = queue.then(action).catch((error) => {
    setPlaying(null);
    if (error instanceof Refusal) write("refusal", error.message);
    else reportError(error);
  }).finally(() => {
    if (--nWaiting) return;
    if (frames.length) showControls(current().controls);
    delete document.body.dataset.busy;
  });
  return queue;
}

async function ask(action, controls, given) {
  const body = JSON.stringify({ action, rules: controls, ...given });
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const away = { refusal: "The server does not answer, so nothing has changed. Is emkit explore still running?" };
  const answer = await fetch("act", request).then((response) => response.json()).catch(() => away);
  if (answer.refusal) throw new Refusal(answer.refusal);
  return { ...answer, controls };
}

function show(frame) {
  if (frame) frames.push(frame);
  if (frames.length > MOST_FRAMES) frames.shift();
  write("refusal", "");
  draw();
}

// `origin` is the name of one of the server's starts, or else says where the given `start` came from.
async function begin(origin, { start, controls = current().controls, gesture } = {}) {
  const answer = await ask(start ? "place" : origin, controls, { start }), before = current();
  const comparable = ["assignment", "guard"].every((rule) => before?.rules[rule] === answer.rules[rule]);
  const ghost = !comparable ? [] : before.trace.length > 1 ? before.trace : before.ghost;
  if (gesture && before.gesture === gesture) frames.pop();
  show({ ...answer, origin, ghost, gesture });
}

async function advance(action) {
  const { controls, position, start, origin, ghost, trace } = current();
  const answer = await ask(action, controls, { position });
  const { ending, objective } = answer.view, key = recordKey(answer.rules);
  if (ending) setPlaying(null);
  if (ending && words.isSound(ending)) records.set(key, Math.max(objective, records.get(key) ?? objective));
  show({ ...answer, start, origin, ghost, trace: [...trace, ...answer.trace] });
}

const recordKey = ({ k, assignment, guard }) => `${k} ${assignment} ${guard}`;

function bestKnown({ rules, view }) {
  const levels = [view.best, records.get(recordKey(rules))].filter(Number.isFinite);
  return levels.length ? Math.max(...levels) : null;
}

// Moves that come faster than the server answers are sent as one.
function move(c, moved, gesture) {
  setPlaying(null);
  if (moves.push([c, moved]) > 1) return;
  later(() => {
    const { position, start: own } = current(), start = structuredClone(position.after === "start" ? own : position.params);
    for (const [c, moved] of moves.splice(0)) start.means[c] = moved(start.means[c]);
    return begin("dragged", { start, gesture });
  });
}

function setPlaying(round) {
  playing = round;
  byId("play").textContent = round ? "Pause" : "Play";
}

async function play() {
  const round = {};
  setPlaying(round);
  for (let pause = 450; playing === round; pause = Math.max(40, pause - 18)) {
    await later(() => playing === round && (idle().play ? setPlaying(null) : advance(idle().e ? "m" : "e")));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// For each button, whether it has nothing to do.
function idle() {
  const { after } = current().position, ended = after === "end";
  return { e: after === "e" || ended, m: after !== "e", back: frames.length === 1, reset: after === "start", play: ended, end: ended };
}

function drawTable({ position, view }) {
  const units = data.ranges.map(([low, high]) => (high - low) / 10);
  byId("components").tBodies[0].replaceChildren(...position.params.means.map((mean, c) => {
    const row = document.createElement("tr"), swatch = document.createElement("span");
    swatch.className = "swatch";
    swatch.style.background = colour(c);
    const cells = [c, words.figure(position.params.weights[c]), words.measures(mean, units), words.measures(view.sds[c])];
    for (const text of cells) row.insertCell().textContent = text;
    row.cells[0].prepend(swatch);
    return row;
  }));
}

function drawEnding(frame, best) {
  const { ending } = frame.view;
  byId("ending").hidden = !ending;
  if (!ending) return;
  const { isBest, ...texts } = words.ending(frame, best);
  byId("ending").classList.toggle("best", isBest);
  for (const [id, text] of Object.entries(texts)) write(id, text);
  byId("rates").hidden = ending.rate === undefined;
  for (const name of ["rate", "missing"]) write(name, words.figure(ending[name]));
}

function draw() {
  const frame = current(), { position, view, rules, trace, ghost } = frame, best = bestKnown(frame);
  handles.draw(position.params.means, drawMixture(byId("mixture"), data, frame));
  drawTrace(byId("trace"), trace, ghost, best);
  drawSlice(byId("slice"), frame);
  drawTable(frame);
  drawEnding(frame, best);
  write("story", words.story(frame));
  write("iteration", trace.length - 1);
  for (const name of ["objective", "bound", "gap"]) write(name, words.figure(view[name]));
  for (const name of document.querySelectorAll(".objective-name")) name.textContent = words.objectiveName(rules);
  const notes = words.notes(rules, data.columns.length);
  byId("notes").replaceChildren(...notes.map((textContent) => Object.assign(document.createElement("p"), { textContent })));
  byId("best-key").hidden = best === null;
  byId("ghost-key").hidden = !ghost.length;
  for (const [id, off] of Object.entries(idle())) byId(id).ariaDisabled = off;
}

function interrupt(action) {
  setPlaying(null);
  later(action);
}

function listen() {
  const clicks = {
    e: advance,
    m: advance,
    end: advance,
    first: begin,
    bad: begin,
    collapsing: begin,
    back: () => { frames.pop(); show(); },
    reset: () => begin(current().origin, { start: current().start }),
  };
  for (const [id, action] of Object.entries(clicks)) {
    byId(id).addEventListener("click", () => interrupt(() => idle()[id] || action(id)));
  }
  byId("play").addEventListener("click", () => (playing ? setPlaying(null) : play()));
  byId("settings").addEventListener("change", () => {
    const controls = readControls();
    interrupt(() => {
      const { start, controls: { k } } = current();
      return controls.k === k ? begin("again", { start, controls }) : begin("first", { controls });
    });
  });
  new ResizeObserver(draw).observe(byId("mixture"));
}

write("title", data.title);
later(() => begin("first", { controls: readControls() }).then(listen));

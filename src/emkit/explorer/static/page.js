// The page keeps the frames that the server has sent, and asks for the next.
import { add, colour, drawMixture, drawSlice, drawTrace } from "./charts.js";

const byId = (id) => document.getElementById(id);
const stage = byId("mixture"), layer = add(stage, "g"), handles = add(stage, "g");
const data = await (await fetch("data")).json();
let frames = [], ghost = [], scales, playing = false, queue = Promise.resolve(), nWaiting = 0, dragged = null;
const current = () => frames.at(-1);

const tell = (text = "") => Object.assign(byId("story"), { textContent: text, hidden: !text });

function rules() {
  const assignment = document.querySelector("[name=assignment]:checked").value;
  return { k: Number(byId("k").value), assignment, accelerate: byId("accelerate").checked, guard: byId("guard").checked };
}

// Actions run in turn, so that each goes on from the last one's answer.
function later(action) {
  document.body.dataset.busy = ++nWaiting;
  queue = queue.then(action).catch(() => {
    playing = false;
    tell("The server does not answer. Is emkit explore still running?");
  }).finally(() => { if (!--nWaiting) delete document.body.dataset.busy; });
  return queue;
}

async function ask(action, position) {
  const body = JSON.stringify({ action, position, rules: rules() });
  const answer = await (await fetch("act", { method: "POST", headers: { "Content-Type": "application/json" }, body })).json();
  if (answer.refusal) tell(answer.refusal);
  return answer.refusal ? null : answer;
}

async function begin(action, position) {
  playing = false;
  const answer = await ask(action, position);
  if (!answer) return;
  if (current()?.trace.length > 1) ghost = current().trace;
  frames = [{ ...answer, trace: [answer.view.log_likelihood], origin: action }];
  draw();
}

async function advance(action) {
  const { after } = current().position;
  if (after === "end" || (action === "e" && after === "e") || (action === "m" && after !== "e")) return;
  const answer = await ask(action, current().position);
  if (!answer) return void (playing = false);
  frames.push({ ...answer, trace: [...current().trace, ...answer.trace] });
  playing &&= answer.position.after !== "end";
  draw();
}

const restart = () => begin("place", frames[0].position);

function place(c, mean) {
  const position = structuredClone(current().position);
  position.params.means[c] = mean.map((value, j) => Math.max(data.ranges[j][0], Math.min(data.ranges[j][1], value)));
  return begin("place", position);
}

let round = 0;
async function play(own) {
  while (playing && own === round) {
    await later(() => playing && advance(current().position.after === "e" ? "m" : "e"));
    await new Promise((resolve) => setTimeout(resolve, Math.max(40, 450 - 18 * frames.length)));
  }
}

function makeHandle(c) {
  const handle = add(handles, "g", { class: "handle", tabindex: 0, role: "slider", "aria-label": `Mean of component ${c}` });
  add(handle, "circle", { r: 24, fill: "transparent" });
  add(handle, "circle", { class: "ring", r: 11, fill: colour(c), stroke: "#fff", "stroke-width": 2 });
  add(handle, "text", { y: 4, "text-anchor": "middle" }, c);
  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("pointermove", (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const { left, top } = stage.getBoundingClientRect(), waiting = dragged;
    dragged = [scales.x.invert(event.clientX - left), ...(scales.y ? [scales.y.invert(event.clientY - top)] : [])];
    if (!waiting) later(() => { const mean = dragged; dragged = null; return place(c, mean); });
  });
  handle.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    const j = Math.min(move[0], data.columns.length - 1), [low, high] = data.ranges[j];
    const step = (move[1] * (high - low)) / (event.shiftKey ? 10 : 60);
    later(() => place(c, current().position.params.means[c].map((value, i) => value + step * (i === j))));
  });
}

const STARTS = {
  first: "Drag a numbered mean, or use the arrow keys on it, to choose where to start. Then take an E-step.",
  bad: "From this start, EM ends lower than it could. It never goes downhill, and so cannot leave a lesser peak.",
  collapsing: "The last component starts on a single row. Run it, then switch the guard on and run it again: the guard is a weak prior on the variances.",
};

function story({ position, origin }) {
  const soft = rules().assignment === "soft";
  return {
    start: STARTS[origin] ?? "This is the start. The points are grey until an E-step shares them out.",
    e: soft
      ? "E-step: each point is shared among the components by Bayes' rule. The gap closes, and the bound touches the log-likelihood."
      : "E-step: each point goes wholly to its most probable component. That leaves a gap under the log-likelihood.",
    m: "M-step: each component is fitted to its share of the points, which takes the bound to its top. "
      + (position.anchor ? "A jump goes on from there, if it does no harm." : "A new gap opens above it."),
  }[position.after];
}

const figure = (value, digits = 3) => (value === undefined ? "–" : value.toFixed(digits).replace("-", "−"));

function drawTable({ position, view }) {
  const short = (values, sds) => values.map((v, j) => figure(v, Math.max(0, Math.min(8, 2 - Math.floor(Math.log10(sds[j])))))).join(", ");
  const spans = data.ranges.map(([low, high]) => (high - low) / 10);
  byId("components").tBodies[0].replaceChildren(...position.params.means.map((mean, c) => {
    const row = document.createElement("tr"), swatch = document.createElement("span");
    swatch.className = "swatch";
    swatch.style.background = colour(c);
    const sds = view.sds[c].map((sd) => (sd < 1e-3 ? sd.toExponential(1) : Number(sd.toPrecision(3)))).join(", ");
    for (const text of [c, figure(position.params.weights[c]), short(mean, spans), sds]) row.insertCell().textContent = text;
    row.cells[0].prepend(swatch);
    return row;
  }));
}

function drawEnding(ending) {
  byId("ending").hidden = !ending;
  if (!ending) return;
  byId("ending").className = ending.verdict;
  byId("verdict").textContent = `Verdict: ${ending.verdict.replace("_", " ")}.`;
  byId("reason").textContent = ending.reason;
  byId("rates").hidden = ending.rate === undefined;
  for (const name of ["rate", "missing"]) byId(name).textContent = figure(ending[name]);
}

function draw() {
  const frame = current(), { position, view, trace } = frame, { after } = position;
  scales = drawMixture(layer, stage.getBoundingClientRect(), data, view);
  while (handles.children.length > position.params.means.length) handles.lastChild.remove();
  position.params.means.forEach((mean, c) => {
    if (!handles.children[c]) makeHandle(c);
    const handle = handles.children[c], [low, high] = data.ranges[0];
    handle.setAttribute("transform", `translate(${scales.x(mean[0])},${scales.y ? scales.y(mean[1]) : scales.base})`);
    for (const [name, value] of Object.entries({ now: mean[0], min: low, max: high, text: mean.map((v) => v.toPrecision(4)) })) {
      handle.setAttribute(`aria-value${name}`, value);
    }
  });
  drawTrace(byId("trace"), trace, ghost);
  drawSlice(byId("slice"), view.slice, after);
  drawTable(frame);
  drawEnding(view.ending);
  byId("ghost-key").hidden = !ghost.length;
  tell(story(frame));
  byId("iteration").textContent = trace.length - 1;
  byId("log-likelihood").textContent = figure(view.log_likelihood);
  byId("bound").textContent = figure(view.bound);
  byId("gap").textContent = figure(view.gap);
  byId("play").textContent = playing ? "Pause" : "Play";
  byId("accelerate").disabled = rules().assignment !== "soft";
  const ended = after === "end", fresh = frames.length === 1;
  const idle = { e: after === "e" || ended, m: after !== "e", back: fresh, reset: fresh, play: ended, end: ended };
  for (const [id, off] of Object.entries(idle)) byId(id).setAttribute("aria-disabled", off);
}

const clicks = {
  e: () => advance("e"),
  m: () => advance("m"),
  end: () => advance("end"),
  back: () => { if (frames.length > 1) frames.pop(); draw(); },
  reset: () => { if (current().trace.length > 1) ghost = current().trace; frames.length = 1; draw(); },
  first: () => begin("first"),
  bad: () => begin("bad"),
  collapsing: () => begin("collapsing"),
};
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", () => { playing = false; later(action); });
byId("play").addEventListener("click", () => {
  playing = !playing && current().position.after !== "end";
  draw();
  play(++round);
});
byId("k").addEventListener("change", () => later(() => begin("first")));
for (const input of document.querySelectorAll("input")) input.addEventListener("change", () => later(restart));
new ResizeObserver(() => frames.length && draw()).observe(stage);

byId("title").textContent = data.title;
later(() => begin("first"));

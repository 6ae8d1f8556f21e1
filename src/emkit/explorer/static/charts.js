// Drawing alone: these functions turn the server's numbers into shapes.

export const COLOURS = [[0, 114, 178], [240, 190, 0], [0, 158, 115], [204, 121, 167], [213, 94, 0], [86, 180, 233]];
export const colour = (c) => `rgb(${COLOURS[c]})`;
const INK = "#222", BOUND = "#D55E00";

export function add(parent, tag, attributes = {}, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  parent.append(element);
  return element;
}

export function scale([low, high], [from, to]) {
  const map = (value) => from + ((value - low) / (high - low)) * (to - from);
  return Object.assign(map, { low, high, from, to, invert: (at) => low + ((at - from) / (to - from)) * (high - low) });
}

function ticks(axis, spacing, whole) {
  const rough = (axis.high - axis.low) / Math.max(2, Math.abs(axis.to - axis.from) / spacing);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].map((m) => m * power).find((size) => size >= rough), whole ? 1 : 0);
  const first = Math.ceil(axis.low / step), count = Math.min(Math.floor(axis.high / step) - first + 1, 30);
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

const written = (value) => String(value).replace("-", "−");
const shortened = (name, most) => (name.length > most ? `${name.slice(0, most - 1)}…` : name);

function bottomAxis(svg, x, at, name, marks = ticks(x, 70).map((value) => [value, written(value)])) {
  add(svg, "path", { class: "axis", d: `M${x.from},${at}H${x.to}` + marks.map(([v]) => `M${x(v)},${at}v4`).join("") });
  for (const [value, text] of marks) add(svg, "text", { x: x(value), y: at + 17, "text-anchor": "middle" }, text);
  if (name) add(svg, "text", { x: (x.from + x.to) / 2, y: at + 33, "text-anchor": "middle" }, shortened(name, 50));
}

function leftAxis(svg, y, at) {
  const marks = ticks(y, 36);
  add(svg, "path", { class: "axis", d: `M${at},${y.from}V${y.to}` + marks.map((v) => `M${at},${y(v)}h-4`).join("") });
  for (const value of marks) add(svg, "text", { x: at - 7, y: y(value) + 4, "text-anchor": "end" }, written(value));
}

function line(svg, xs, ys, x, y, attributes) {
  const within = (at) => Math.max(-1e4, Math.min(1e4, at)).toFixed(1);
  const points = xs.map((value, i) => `${within(x(value))},${within(y(ys[i]))}`).join(" ");
  return add(svg, "polyline", { class: "line", points, ...attributes });
}

function clipped(svg, id, x, y) {
  add(add(svg, "clipPath", { id }), "rect", { x: x.from, y: y.to - 2, width: x.to - x.from, height: y.from - y.to + 4 });
  return add(svg, "g", { "clip-path": `url(#${id})` });
}

function blend(shares) {
  if (!shares) return "#a8a8a8";
  return `rgb(${[0, 1, 2].map((channel) => shares.reduce((sum, share, c) => sum + share * COLOURS[c][channel], 0))})`;
}

// Returns the scales, and the height at which the means of one column sit.
export function drawMixture(layer, { width, height }, data, view) {
  layer.replaceChildren();
  const flat = data.columns.length === 1, floor = height - 38, radius = data.points.length > 400 ? 2.2 : 3.4;
  const x = scale(data.ranges[0], [flat ? 12 : 58, width - 12]);
  bottomAxis(layer, x, floor, data.columns[0]);
  if (flat) {
    const base = floor - 72, y = scale([0, 1.35 * Math.max(...data.heights)], [base, 6]), plot = clipped(layer, "top", x, y);
    data.heights.forEach((value, i) => {
      const left = x(data.edges[i]);
      add(plot, "rect", { class: "bar", x: left, y: y(value), width: x(data.edges[i + 1]) - left, height: base - y(value) });
    });
    view.curves.forEach((curve, c) => line(plot, view.grid, curve, x, y, { stroke: colour(c), "stroke-width": 2.5 }));
    line(plot, view.grid, view.total, x, y, { stroke: INK, "stroke-dasharray": "5 4" }).style.strokeWidth = 1.3;
    data.points.forEach(([value], i) => {
      const cy = base + 22 + 42 * ((i * 0.618034) % 1);
      add(layer, "circle", { class: "point", cx: x(value), cy, r: radius, fill: blend(view.shares?.[i]), opacity: 0.85 });
    });
    return { x, base };
  }
  const y = scale(data.ranges[1], [floor, 6]), plot = clipped(layer, "top", x, y);
  leftAxis(layer, y, x.from);
  const turned = `translate(10,${floor / 2}) rotate(-90)`;
  add(layer, "text", { transform: turned, "text-anchor": "middle" }, shortened(data.columns[1], 36));
  data.points.forEach(([across, up], i) => {
    add(plot, "circle", { class: "point", cx: x(across), cy: y(up), r: radius, fill: blend(view.shares?.[i]), opacity: 0.8 });
  });
  view.ellipses.forEach((rings, c) => rings.forEach((ring) => {
    line(plot, ring.map((point) => point[0]), ring.map((point) => point[1]), x, y, { stroke: colour(c) });
  }));
  return { x, y };
}

function frame(svg, xRange, values) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect(), low = Math.min(...values), high = Math.max(...values);
  const margin = Math.max((high - low) / 12, 1e-3);
  const y = scale([low - margin, high + margin], [height - 24, 8]);
  const x = scale(xRange, [16 + 6.6 * Math.max(...ticks(y, 36).map((value) => written(value).length)), width - 12]);
  leftAxis(svg, y, x.from);
  return { x, y };
}

export function drawTrace(svg, trace, ghost) {
  const last = Math.max(trace.length - 1, Math.min(ghost.length - 1, 3 * trace.length + 30), 10);
  // A start can be so poor that it would flatten everything after it.
  const shown = [trace, ghost].flatMap((run) => run.slice(run.length > 2 ? 1 : 0));
  const { x, y } = frame(svg, [0, last], shown), plot = clipped(svg, "in-trace", x, y);
  bottomAxis(svg, x, y.from, "", ticks(x, 55, true).map((value) => [value, value]));
  line(plot, [...ghost.keys()], ghost, x, y, { stroke: "#c4c4c4" });
  line(plot, [...trace.keys()], trace, x, y, { stroke: INK });
  add(svg, "circle", { cx: x(trace.length - 1), cy: y(trace.at(-1)), r: 4, fill: INK });
}

export function drawSlice(svg, slice, after) {
  if (!slice || after === "end") {
    svg.replaceChildren();
    add(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, slice ? "There is no step left to take." : "The first E-step will draw the bound here.");
    return;
  }
  const [here, there] = [0, 1].map((along) => slice.along.indexOf(along));
  const low = slice.bound[here], high = Math.max(...slice.likelihood);
  const { x, y } = frame(svg, [-0.5, 2.25], [low - (high - low) / 2, high]), plot = clipped(svg, "in-slice", x, y);
  bottomAxis(svg, x, y.from, "", [[0, "before"], [1, "M-step"], [2, "twice as far"]]);
  line(plot, slice.along, slice.bound, x, y, { stroke: BOUND });
  line(plot, slice.along, slice.likelihood, x, y, { stroke: INK });
  const at = after === "m" && there >= 0 ? there : here, cx = x(slice.along[at]);
  add(plot, "line", { x1: cx, x2: cx, y1: y(slice.bound[at]), y2: y(slice.likelihood[at]), stroke: INK, "stroke-dasharray": "2 3" });
  add(plot, "circle", { cx, cy: y(slice.bound[at]), r: 5.5, fill: BOUND });
  add(plot, "circle", { cx, cy: y(slice.likelihood[at]), r: 3.5, fill: INK });
}

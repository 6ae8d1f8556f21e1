// Drawing alone: these functions turn the server's numbers into shapes.
import { add, bottomAxis, bottomMarks, leftAxis, scale } from "./axes.js";

const COLOURS = [[0, 114, 178], [240, 190, 0], [0, 158, 115], [204, 121, 167], [213, 94, 0], [86, 180, 233]];
export const colour = (c) => `rgb(${COLOURS[c]})`;

function line(svg, xs, ys, x, y, kind, attributes = {}) {
  const within = (at) => Math.max(-1e4, Math.min(1e4, at)).toFixed(1);
  const points = xs.map((value, i) => `${within(x(value))},${within(y(ys[i]))}`).join(" ");
  add(svg, "polyline", { class: `line ${kind}`, points, ...attributes });
}

function clipped(svg, x, y) {
  const id = `in-${svg.id}`;
  add(add(svg, "clipPath", { id }), "rect", { x: x.from, y: y.to - 2, width: x.to - x.from, height: y.from - y.to + 4 });
  return add(svg, "g", { "clip-path": `url(#${id})` });
}

function blend(shares) {
  if (!shares) return "#a8a8a8";
  return `rgb(${[0, 1, 2].map((channel) => shares.reduce((sum, share, c) => sum + share * COLOURS[c][channel], 0))})`;
}

function drawPoints(svg, data, view, pixelOf) {
  const r = data.points.length > 400 ? 2.2 : 3.2;
  data.points.forEach((point, i) => {
    const [cx, cy] = pixelOf(point, i);
    add(svg, "circle", { class: "point", cx, cy, r, fill: blend(view.shares?.[i]) });
  });
}

function drawHistogram(svg, width, floor, data, view) {
  const strip = Math.min(72, floor / 4), base = floor - strip;
  const x = scale(data.ranges[0], [12, width - 12]), y = scale([0, 1.35 * Math.max(...data.heights)], [base, 6]);
  const plot = clipped(svg, x, y);
  data.heights.forEach((value, i) => {
    const left = x(data.edges[i]);
    add(plot, "rect", { class: "bar", x: left, y: y(value), width: x(data.edges[i + 1]) - left, height: base - y(value) });
  });
  view.curves.forEach((curve, c) => line(plot, view.grid, curve, x, y, "component", { stroke: colour(c) }));
  line(plot, view.grid, view.total, x, y, "total");
  drawPoints(svg, data, view, ([value], i) => [x(value), base + 16 + (strip - 22) * ((i * 0.618034) % 1)]);
  return { x, pixelOf: ([value]) => [x(value), base], meanAt: ([across]) => [x.invert(across)] };
}

function drawScatter(svg, width, floor, data, view) {
  const y = scale(data.ranges[1], [floor, 6]), x = scale(data.ranges[0], [leftAxis(svg, y, data.columns[1]), width - 12]);
  const plot = clipped(svg, x, y), pixelOf = ([across, up]) => [x(across), y(up)];
  drawPoints(plot, data, view, pixelOf);
  view.ellipses.forEach((rings, c) => rings.forEach((ring) => {
    line(plot, ring.map((point) => point[0]), ring.map((point) => point[1]), x, y, "component", { stroke: colour(c) });
  }));
  return { x, pixelOf, meanAt: ([across, up]) => [x.invert(across), y.invert(up)] };
}

// Returns the maps from a mean to its pixel, and back.
export function drawMixture(svg, data, { position, view }) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect(), floor = height - 38;
  const { x, pixelOf, meanAt } = (data.columns.length === 1 ? drawHistogram : drawScatter)(svg, width, floor, data, view);
  bottomAxis(svg, x, floor, bottomMarks(x), data.columns[0]);
  view.jumped_from?.forEach((mean, c) => {
    const [cx, cy] = pixelOf(mean), [x2, y2] = pixelOf(position.params.means[c]);
    add(svg, "line", { class: "jump", x1: cx, y1: cy, x2, y2 });
    add(svg, "circle", { class: "jump", cx, cy, r: 6, fill: colour(c) });
  });
  return { pixelOf, meanAt };
}

function frame(svg, xRange, values) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect(), low = Math.min(...values), high = Math.max(...values);
  const margin = Math.max((high - low) / 12, 1e-3), y = scale([low - margin, high + margin], [height - 24, 8]);
  const x = scale(xRange, [leftAxis(svg, y), width - 12]);
  return { x, y, plot: clipped(svg, x, y) };
}

export function drawTrace(svg, trace, ghost, best) {
  const last = Math.max(trace.length - 1, Math.min(ghost.length - 1, 3 * trace.length + 30), 10);
  // A start can be so poor that it would flatten everything after it.
  const shown = [trace, ghost].flatMap((run) => run.slice(run.length > 2 ? 1 : 0));
  const { x, y, plot } = frame(svg, [0, last], [...shown, best ?? shown[0]]);
  bottomAxis(svg, x, y.from, bottomMarks(x, true));
  line(plot, [...ghost.keys()], ghost, x, y, "ghost");
  if (best !== null) line(plot, [0, last], [best, best], x, y, "best");
  line(plot, [...trace.keys()], trace, x, y, "objective");
  add(svg, "circle", { class: "objective", cx: x(trace.length - 1), cy: y(trace.at(-1)), r: 4 });
}

export function drawSlice(svg, { position: { after }, view }) {
  const { slice, jumped_from: jumped } = view;
  if (!slice) {
    svg.replaceChildren();
    const text = after === "end" ? "There is no step left to take." : "The first E-step will draw the bound here.";
    add(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, text);
    return;
  }
  const low = slice.bound[slice.along.indexOf(0)], high = Math.max(...slice.objective);
  const { x, y, plot } = frame(svg, [-0.5, 2.5], [low - (high - low) / 2, view.bound, high]);
  bottomAxis(svg, x, y.from, [[0, "before"], [1, "M-step"], [2, jumped ? "jump" : "twice as far"]]);
  if (jumped) add(plot, "rect", { class: "jump", x: x(1), y: y.to, width: x(2) - x(1), height: y.from - y.to });
  line(plot, slice.along, slice.bound, x, y, "bound");
  line(plot, slice.along, slice.objective, x, y, "objective");
  const cx = x(jumped ? 2 : after === "m" ? 1 : 0);
  add(plot, "line", { class: "gap", x1: cx, x2: cx, y1: y(view.bound), y2: y(view.objective) });
  add(plot, "circle", { class: "bound", cx, cy: y(view.bound), r: 5.5 });
  add(plot, "circle", { class: "objective", cx, cy: y(view.objective), r: 3.5 });
}

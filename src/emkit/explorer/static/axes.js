// Scales, and axes that leave room for their own labels.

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

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif"; // As `svg text` in the style sheet.
const widthOf = (text) => ruler.measureText(text).width;
const widest = (marks) => Math.max(0, ...marks.map(([, text]) => widthOf(text)));

function shortened(name, room) {
  if (widthOf(name) <= room) return name;
  const letters = [...name].slice(0, room);
  while (letters.length && widthOf(`${letters.join("")}…`) > room) letters.pop();
  return `${letters.join("")}…`;
}

// Round values about `spacing` pixels apart, as pairs of a value and its label.
function marksOf(axis, spacing, whole) {
  const rough = ((axis.high - axis.low) * spacing) / Math.abs(axis.to - axis.from);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].map((m) => m * power).find((size) => size >= rough), whole ? 1 : 0);
  const first = Math.ceil(axis.low / step), length = Math.floor(axis.high / step) - first + 1;
  const values = Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(15)));
  const labelled = (write) => values.map((value) => [value, value ? write(value).replaceAll("-", "−") : "0"]);
  const plain = labelled((value) => value.toLocaleString("en", { maximumSignificantDigits: 15 }));
  const powers = labelled((value) => value.toExponential().replace("+", ""));
  return widest(plain) > widest(powers) + 20 ? powers : plain;
}

export function bottomMarks(x, whole = false) {
  for (let spacing = 50; ; spacing *= 1.5) {
    const marks = marksOf(x, spacing, whole);
    if (marks.length < 2 || widest(marks) + 12 <= x(marks[1][0]) - x(marks[0][0])) return marks;
  }
}

export function bottomAxis(svg, x, at, marks, name) {
  add(svg, "path", { class: "axis", d: `M${x.from},${at}H${x.to}` + marks.map(([v]) => `M${x(v)},${at}v4`).join("") });
  for (const [value, text] of marks) {
    const half = widthOf(text) / 2;
    if (x(value) - half < 0 || x(value) + half > x.to + 12) continue; // It would leave the picture.
    add(svg, "text", { x: x(value), y: at + 17, "text-anchor": "middle" }, text);
  }
  if (name) add(svg, "text", { x: (x.from + x.to) / 2, y: at + 33, "text-anchor": "middle" }, shortened(name, x.to - x.from));
}

// It goes at the left edge. Returns where the plot may begin.
export function leftAxis(svg, y, name) {
  const marks = marksOf(y, 28), at = (name ? 30 : 10) + widest(marks);
  add(svg, "path", { class: "axis", d: `M${at},${y.from}V${y.to}` + marks.map(([v]) => `M${at},${y(v)}h-4`).join("") });
  for (const [value, text] of marks) add(svg, "text", { x: at - 7, y: y(value) + 4, "text-anchor": "end" }, text);
  const transform = `translate(12,${(y.from + y.to) / 2}) rotate(-90)`;
  if (name) add(svg, "text", { transform, "text-anchor": "middle" }, shortened(name, y.from - y.to));
  return at;
}

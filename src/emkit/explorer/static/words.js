// What the page says of a frame.

export const figure = (value, digits = 3) => value?.toFixed(digits).replace("-", "−") ?? "–";

const order = (value) => Math.floor(Math.log10(Math.abs(value)));

// A list of values, each as finely as three digits of its unit.
export function measures(values, units = values) {
  const rounded = values.map((value, j) => Number(value.toPrecision(Math.max(1, Math.min(17, 3 + order(value) - order(units[j]) || 1)))));
  return rounded.map((value) => (value && Math.abs(value) < 1e-3 ? value.toExponential() : value)).join(", ").replaceAll("-", "−");
}

export function objectiveName({ assignment, guard }) {
  return `${guard ? "penalised " : ""}${assignment === "soft" ? "" : "classification "}log-likelihood`;
}

const STARTS = {
  first: () => "Drag a numbered mean, or use the arrow keys on it, to choose where to start. Then take an E-step.",
  bad: () => "From this start, EM ends lower than from First. It never goes downhill, so it stays wherever it gets stuck.",
  collapsing: ({ k, guard }) => `Component ${k - 1} starts narrow, on a lone value. `
    + (guard ? "Without the guard it would collapse." : "Run it, and watch it shrink."),
  dragged: () => "This is a start of your own. Back returns to where you were.",
  again: () => "This is the same start, under the new settings. The points are grey until an E-step shares them out.",
};
const E_STEPS = {
  soft: "each point is shared among the components by Bayes' rule",
  hard: "each point goes wholly to its most probable component",
  kmeans: "each point goes to the nearest mean",
};
const M_STEPS = {
  soft: "each component is fitted to its share of the points",
  hard: "each component is fitted to its own points",
  kmeans: "each mean moves to the average of its points",
};

export function story({ position: { after }, view, rules, origin }) {
  if (after === "start") return STARTS[origin](rules);
  if (after === "e") return `E-step: ${E_STEPS[rules.assignment]}. The gap closes, and the bound touches the ${objectiveName(rules)}.`;
  if (after === "end") return "";
  const step = `M-step: ${M_STEPS[rules.assignment]}, which takes the bound to its top.`;
  if (view.jumped_from) return `${step} A jump goes on from there (shaded). It leaves the bound behind, but ends no lower than before.`;
  return `${step} ${view.gap < 5e-4 ? "No gap opens" : "A new gap opens above it"}${rules.accelerate ? ", and no jump is taken this time" : ""}.`;
}

// A paragraph for each rule that departs from plain EM.
export function notes({ assignment, accelerate, guard }, nColumns) {
  return [
    assignment === "hard" && "Hard assignment gives each row wholly to one component. So it climbs the classification "
      + "log-likelihood, which counts each row under that component alone. The mixture's own log-likelihood may fall.",
    assignment === "kmeans" && "k-means is hard assignment with equal weights and one variance for every component and column. "
      + "The most probable component is then the nearest, in the data's own units, and to climb the classification "
      + "log-likelihood is to shrink the sum of squared distances to the means."
      + (nColumns === 2 ? " The rings are circles, stretched by the scales of the axes." : ""),
    guard && "The guard is a weak prior. It gives each component a few made-up rows that are well spread, so no variance can "
      + "reach zero. EM then climbs the penalised objective, which adds the log-prior. The log-likelihood alone may fall.",
    accelerate && "Acceleration guesses from the last few steps where they are heading, and jumps there if that loses nothing. "
      + "A long jump leaves a small dot where the M-step alone put the mean.",
  ].filter(Boolean);
}

export const isSound = ({ verdict }) => verdict !== "degenerate";

// In place of the library's, which name its settings and parameters.
const REASONS = {
  not_converged: "EM is still creeping on. Acceleration would take it further.",
  boundary: "A variance is down to the rounding of the data, or a weight to zero.",
  not_identified: "Other parameters fit just as well, so the data cannot choose among them.",
};

function lesson({ verdict, emptied }, { assignment, guard }) {
  if (verdict === "saddle") return "EM takes no step here, though the least nudge would lead up. Drag a mean, and run again.";
  if (verdict !== "degenerate") return "";
  if (emptied) return "A component that wins no rows has nothing to be fitted to, so EM cannot bring it back.";
  if (guard || assignment === "kmeans") return "These data have too few distinct values for so many components.";
  return "This is a collapse. A component that shrinks onto one value, or one line, raises its density there without limit, "
    + "so the likelihood rewards a spike that describes nothing. Its SD can fall as far as the rounding of the data. "
    + "Switch the guard on, and run the same start again.";
}

function comparison(shortfall, best) {
  if (best === null) return "";
  if (shortfall < 0.005) return "It is at the best level known.";
  return `It is ${figure(shortfall, shortfall < 1 ? 2 : 1)} below the best level known, ${figure(best)}.`;
}

// `best` is null if no sound fit is known. A collapse is not compared with it, as its height means nothing.
export function ending({ view: { ending: found, objective }, rules }, best) {
  const shortfall = best === null ? 0 : best - objective, isMaximum = ["maximum", "boundary"].includes(found.verdict);
  const isBest = isMaximum && shortfall < 0.005;
  return {
    isBest,
    verdict: `Verdict: ${found.verdict.replace("_", " ")}${isMaximum && !isBest ? ", but a lesser one" : ""}.`,
    comparison: isSound(found) || (found.emptied && shortfall > 0) ? comparison(shortfall, best) : "",
    reason: REASONS[found.verdict] ?? found.reason,
    lesson: lesson(found, rules),
  };
}

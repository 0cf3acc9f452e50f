// What log Z's bracket means, and how it narrowed.

import { duration, figure, withError } from "../figures.js";
import { result, state } from "../state.js";
import { card, muted } from "./parts.js";
import { latestBracket } from "./status.js";

const { h } = Vue;

const [WIDTH, HEIGHT] = [320, 110];
const REACH = 4; // final widths that the plot shows: the first bounds can be so loose that the rest would be one line

function meaning({ lower, upper, estimate, error, exact }) {
  const isNetwork = state.model.kind === "bayesian_network";
  const z = isNetwork
    ? "Z is the probability of the evidence."
    : "Z is the total weight of the states that agree with the evidence.";
  const value = Math.abs(estimate) < 700 ? `: Z = ${Math.exp(estimate).toPrecision(4)}` : "";
  if (exact) return [`${z} It was summed in full${value}.`];
  const isWhole = lower !== null && upper !== null;
  const ratio = (Math.ceil(100 * Math.exp(upper - lower)) / 100).toLocaleString("en");
  const factor = isWhole && upper - lower < 13 ? `, so Z is known to within a factor of ${ratio}` : "";
  const proof = isWhole
    ? `Its log is proved to lie between the two bounds, which are ${(upper - lower).toPrecision(3)} apart${factor}.`
    : "A bound that is shown is proved. A dash is a side with no bound.";
  const odds = error == null ? "" : " It should be that close 19 times in 20.";
  const guess = `The estimate, ${withError(estimate, error)}, is not proved.${odds}`;
  return [`${z} ${proof}`, ...(estimate == null ? [] : [guess])];
}

function plot(points) {
  const [last, end] = [points.at(-1), points.at(-1).seconds];
  const reach = REACH * (last.upper - last.lower) + 1e-9;
  const [least, most] = [Math.max(points[0].lower, last.lower - reach), Math.min(points[0].upper, last.upper + reach)];
  const y = (value) => 4 + ((HEIGHT - 8) * (most - Math.min(Math.max(value, least), most))) / (most - least || 1);
  const x = ({ seconds }) => (WIDTH * seconds) / end;
  const steps = (side) =>
    points.map((at, index) => (index ? `H${x(at)}V${y(at[side])}` : `M${x(at)} ${y(at[side])}`)).join("");
  return h("figure", { id: "trace" }, [
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The lower and upper bounds against time" },
      [
        ...["lower", "upper"].map((side) => h("path", { class: side, d: steps(side) })),
        h("text", { x: WIDTH, y: 12 }, figure(most)),
        h("text", { x: WIDTH, y: HEIGHT - 4 }, figure(least)),
      ],
    ),
    h("figcaption", { class: "row muted" }, [h("span", "0"), h("span", duration(end))]),
  ]);
}

export function Bracket() {
  const [bracket, answer] = [latestBracket(), result.value];
  if (!state.model || !bracket) return null;
  const all = answer
    ? [...(answer.trace ?? []), { ...bracket, seconds: answer.diagnostics.seconds }]
    : state.run.points;
  const points = all.filter(({ lower, upper, seconds }) => lower !== null && upper !== null && seconds > 0);
  const warnings = [...state.model.warnings, ...(answer?.diagnostics.warnings ?? [])];
  return card("log Z", [
    ...meaning(bracket).map((text) => muted(text)),
    !bracket.exact && points.length > 1 && plot(points),
    warnings.length > 0 &&
      h(
        "ul",
        { class: "warnings" },
        warnings.map((warning) => h("li", warning)),
      ),
  ]);
}

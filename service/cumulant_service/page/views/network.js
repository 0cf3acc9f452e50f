// A Bayesian network as its graph, with the beliefs on the nodes. The server lays it out.

import { layout } from "../side_questions.js";
import { state, variables } from "../state.js";
import { awaited, Viewport } from "./parts.js";
import { ROVING, Variable } from "./variable.js";

const { h } = Vue;

const READABLE = 0.7; // the least scale at which it opens
const pixels = (box) => Object.fromEntries(Object.entries(box).map(([side, length]) => [side, `${length}px`]));

const Drawing = {
  props: ["drawn"],
  setup:
    ({ drawn: { width, height, nodes, edges } }) =>
    () => [
      h("svg", { width, height, "aria-hidden": true }, [
        h(
          "marker",
          { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
          h("path", { d: "M0 0L8 4L0 8z" }),
        ),
        ...edges.map((points) => h("polyline", { points: points.join(" "), "marker-end": "url(#arrow)" })),
      ]),
      ...nodes.map(({ name, ...box }) =>
        h(Variable, { key: name, name, class: { focus: name === state.place.focus }, style: pixels(box) }),
      ),
    ],
};

export function Network({ isWhole }) {
  const focus = variables.value.has(state.place.focus) ? state.place.focus : undefined;
  const around = isWhole ? undefined : (focus ?? state.model.variables[0].name);
  const outcome = layout(around);
  const drawn = outcome.result;
  if (!drawn) return h("div", { class: "viewport" }, awaited(outcome, "Laying it out…"));
  const node = drawn.nodes.find(({ name }) => name === (around ?? focus)) ?? drawn.nodes[0];
  const centre = [node.left + node.width / 2, node.top + node.height / 2];
  return h(
    Viewport,
    { key: `${state.model.id} ${around}`, width: drawn.width, height: drawn.height, least: READABLE, most: 1, centre },
    (scale) =>
      h(
        "div",
        {
          id: "network",
          ...ROVING,
          style: { ...pixels({ width: drawn.width, height: drawn.height }), transform: `scale(${scale})` },
        },
        h(Drawing, { drawn }),
      ),
  );
}
Network.props = ["isWhole"];

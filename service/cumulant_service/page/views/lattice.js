// A lattice as a map of its beliefs. A click moves a cell's evidence to the next state, and after the last to none.

import { observe } from "../running.js";
import { bestState } from "../side_questions.js";
import { evidence, own, result, setPlace, state } from "../state.js";
import { Viewport } from "./parts.js";
import { observedState } from "./variable.js";

const { computed, h, ref } = Vue;

const LARGEST_CELL = 24; // pixels, before any zoom
const RAMPS = {
  probability: [
    [31, 98, 208],
    [247, 247, 247],
    [184, 80, 11],
  ],
  state: [
    [68, 1, 84],
    [59, 82, 139],
    [33, 145, 140],
    [94, 201, 98],
    [253, 231, 37],
  ],
};

// The number of columns, if the model is a grid or a torus numbered row by row.
export const columns = computed(() => {
  const { variables, factors, truncated } = state.model ?? { truncated: true };
  if (truncated) return null;
  const [position, counts, size] = [
    new Map(variables.map(({ name }, index) => [name, index])),
    new Map(),
    variables.length,
  ];
  for (const { scope } of factors) {
    if (scope.length > 2) return null;
    const step = scope.length === 2 ? Math.abs(position.get(scope[0]) - position.get(scope[1])) : 1;
    if (step > 1) counts.set(step, (counts.get(step) ?? 0) + 1);
  }
  const [width, count] = [...counts].sort((a, b) => b[1] - a[1])[0] ?? [];
  return width >= 4 && size >= 36 && size % width === 0 && count >= size - width && counts.size <= 5 ? width : null;
});

function colour(ramp, value) {
  const place = value * (ramp.length - 1);
  const index = Math.min(Math.floor(place), ramp.length - 2);
  return ramp[index].map((channel, k) => channel + (place - index) * (ramp[index + 1][k] - channel));
}

export const Lattice = {
  setup() {
    const [canvas, showsBest] = [ref(null), ref(false)];
    const { variables } = state.model;
    const [width, height] = [columns.value, variables.length / columns.value];
    const position = new Map(variables.map(({ name }, index) => [name, index]));
    const isBinary = variables.every(({ states }) => states.length === 2);
    const ramp = RAMPS[isBinary ? "probability" : "state"];

    // Two states: the probability of the second. More: the most probable one.
    function shade({ name, states }, beliefs, assignment) {
      if (assignment) return states.indexOf(assignment[name]) / Math.max(states.length - 1, 1);
      const row = states.map((label) => own(own(beliefs, name), label) ?? 0.5);
      return isBinary ? row[1] : row.indexOf(Math.max(...row)) / Math.max(states.length - 1, 1);
    }
    Vue.watchPostEffect(() => {
      if (!canvas.value || !state.model) return;
      const [image, beliefs] = [new ImageData(width, height), (result.value ?? state.earlier)?.beliefs];
      const assignment = showsBest.value && bestState()?.result?.assignment;
      variables.forEach((variable, index) =>
        image.data.set([...colour(ramp, shade(variable, beliefs, assignment)), 255], 4 * index),
      );
      canvas.value.getContext("2d").putImageData(image, 0, 0);
    });

    function cycle({ name, states }) {
      observe(name, states[states.indexOf(observedState(name)) + 1], { focus: name });
    }
    function onClick({ clientX, clientY }) {
      const box = canvas.value.getBoundingClientRect();
      const cell = (offset, length, count) => Math.min(Math.max(Math.floor((count * offset) / length), 0), count - 1);
      cycle(
        variables[cell(clientY - box.top, box.height, height) * width + cell(clientX - box.left, box.width, width)],
      );
    }
    function onKeydown(event) {
      const [here, step] = [
        position.get(state.place.focus) ?? 0,
        { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[event.key],
      ];
      if (step) setPlace({ focus: (variables[here + step] ?? variables[here]).name });
      else if (event.key === "Enter" || event.key === " ") cycle(variables[here]);
      else return;
      event.preventDefault();
    }
    function mark(name, kind, scale) {
      const index = position.get(name);
      const style = {
        left: `${(index % width) * scale}px`,
        top: `${Math.floor(index / width) * scale}px`,
        width: `${scale}px`,
        height: `${scale}px`,
      };
      return index !== undefined && h("span", { class: ["cell", kind], style });
    }
    const ends = isBinary
      ? variables[0].states.map((label) => `surely ${label}`)
      : ["likeliest: the first state", "the last"];
    return () =>
      h("figure", { id: "map" }, [
        h(Viewport, { width, height, least: 0, most: LARGEST_CELL }, (scale) => [
          h("canvas", {
            ref: canvas,
            width,
            height,
            class: { stale: !result.value },
            tabindex: 0,
            role: "img",
            "aria-label": "The beliefs as a map. Arrow keys move, and Enter observes.",
            onClick,
            onKeydown,
          }),
          ...[...evidence.value.keys()].map((name) => mark(name, "observed", scale)),
          mark(state.place.focus, "focus", scale),
        ]),
        h("figcaption", { class: "row muted" }, [
          ends[0],
          h("span", {
            class: "ramp",
            style: { background: `linear-gradient(to right, ${ramp.map((rgb) => `rgb(${rgb})`)})` },
          }),
          ends[1],
          bestState()?.result?.assignment &&
            h("label", [
              h("input", {
                type: "checkbox",
                checked: showsBest.value,
                onChange: ({ target }) => (showsBest.value = target.checked),
              }),
              " most probable state",
            ]),
        ]),
      ]);
  },
};

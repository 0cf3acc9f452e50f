// One variable's states as bars that can be observed, and arrow keys to move among many of them.

import { interval, percent } from "../figures.js";
import { observe } from "../running.js";
import { before, bestState } from "../side_questions.js";
import { evidence, isExact, own, result, state, variables } from "../state.js";

const { computed, h } = Vue;

const best = computed(() => state.model && bestState()?.result?.assignment);
const share = (belief) => `${100 * belief}%`;

// A job from elsewhere may have observed a position, or a set of states.
export function observedState(name) {
  const observation = evidence.value.get(name);
  return typeof observation === "number"
    ? variables.value.get(name)?.[observation]
    : typeof observation === "string"
      ? observation
      : undefined;
}

export const Variable = {
  props: ["name"],
  setup: (props) => () => {
    const { name } = props;
    const [now, stale, prior] = [result.value, state.earlier, before.value].map((answer) => own(answer?.beliefs, name));
    const [bounds, seen] = [own(result.value?.belief_bounds, name), observedState(name)];

    function bar(label) {
      const belief = seen !== undefined && !state.run?.problem ? Number(label === seen) : own(now, label);
      const [was, proved] = [own(prior, label), seen === undefined && own(bounds, label)];
      const title = [
        `${label}: ${belief ?? "no answer"}`,
        was !== undefined && `without the evidence: ${was}`,
        proved && `proved: ${interval(proved)}`,
      ];
      const onClick = () => observe(name, seen === label ? undefined : label);
      return h(
        "button",
        {
          class: "state",
          tabindex: -1,
          "aria-pressed": seen === label,
          title: title.filter(Boolean).join("\n"),
          onClick,
        },
        [
          h("span", {
            class: ["fill", { stale: belief === undefined }],
            style: { width: share(belief ?? own(stale, label) ?? 0) },
          }),
          was !== undefined && h("span", { class: "was", style: { left: share(was) } }),
          proved &&
            h("span", { class: "whisker", style: { left: share(proved[0]), width: share(proved[1] - proved[0]) } }),
          h("span", { class: "name" }, label),
          h("span", { class: "best" }, own(best.value, name) === label ? "★" : ""),
          h(
            "span",
            { class: "value" },
            belief === undefined ? "–" : percent(belief, isExact.value || seen !== undefined),
          ),
          state.place.bounds && h("span", { class: "proved" }, proved ? `proved ${interval(proved)}` : ""),
        ],
      );
    }
    return h(
      "div",
      { class: ["variable", { observed: evidence.value.has(name) }], role: "group", "aria-label": name },
      [
        h("h3", { title: name }, name),
        h("div", { class: "states", tabindex: -1 }, variables.value.get(name)?.map(bar)),
      ],
    );
  },
};

// An element full of variables is one stop for Tab. Up and Down move among states, Left and Right among variables.
export const ROVING = {
  tabindex: 0,
  role: "group",
  "aria-label": "Variables. Arrow keys move, and Enter observes.",
  onKeydown(event) {
    const step = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const isAcross = event.key === "ArrowLeft" || event.key === "ArrowRight";
    const stops = [...event.currentTarget.querySelectorAll(isAcross ? ".state:first-child" : ".state")];
    const here = stops.indexOf(isAcross ? event.target.closest(".states")?.firstElementChild : event.target);
    stops[here < 0 ? 0 : here + step]?.focus();
  },
};

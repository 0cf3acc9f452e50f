// What the evidence changed, and what to observe next.

import { percent } from "../figures.js";
import { before, information, target, withoutEvidence } from "../side_questions.js";
import { evidence, isExact, own, result, setPlace, state, variables } from "../state.js";
import { awaited, button, card, field, muted, select } from "./parts.js";

const { computed, h, ref } = Vue;

const FEW = 6;
const MOST_LISTED = 2000; // variables in a menu
const UNMOVED = 1e-9;
const link = (name) => button(name, () => setPlace({ focus: name }), { class: "link" });

// By total variation, each with the state that gained most.
const moves = computed(() => {
  const found = [];
  for (const [name, now] of Object.entries(result.value?.beliefs ?? {})) {
    const was = own(before.value?.beliefs, name);
    if (!was || evidence.value.has(name)) continue;
    const gains = Object.keys(now)
      .map((label) => ({ label, gain: now[label] - was[label] }))
      .filter(({ gain }) => gain > UNMOVED);
    if (!gains.length) continue;
    const { label } = gains.reduce((most, each) => (each.gain > most.gain ? each : most));
    found.push({
      name,
      label,
      was: was[label],
      now: now[label],
      distance: gains.reduce((sum, { gain }) => sum + gain, 0),
    });
  }
  return found.sort((a, b) => b.distance - a.distance);
});

const Moves = {
  setup() {
    const count = ref(FEW);
    return () => {
      if (!before.value)
        return card("What the evidence changed", [awaited(withoutEvidence.value, "Finding the beliefs without it…")]);
      const errors = [result.value, before.value].map(({ diagnostics }) => diagnostics.errors?.beliefs);
      const noise = errors.reduce((sum, error) => sum + (error ?? 0), 0);
      const clear = moves.value.filter(({ now, was }) => now - was > noise);
      const row = ({ name, label, was, now }) =>
        h("li", [
          h("span", [link(name), ` = ${label}`]),
          h("span", { class: "value" }, `${percent(was, errors[1] === undefined)} → ${percent(now, isExact.value)}`),
        ]);
      return card("What the evidence changed", [
        clear.length
          ? h("ol", { id: "moves", class: "ranking" }, clear.slice(0, count.value).map(row))
          : muted(`No other belief moved${noise ? " by more than its error" : ""}.`),
        clear.length > count.value && button("More", () => (count.value *= 4), { class: "link" }),
        muted("On a bar, the orange tick is the belief without the evidence."),
        errors.includes(null) && muted("The error of these estimates is unknown."),
      ]);
    };
  },
};

function ranking({ information: values, diagnostics }) {
  const ranked = Object.entries(values ?? {})
    .filter(([name, nats]) => name !== target.value && nats > UNMOVED)
    .sort((a, b) => b[1] - a[1]);
  if (!ranked.length)
    return muted(values ? "No other variable says anything about it." : diagnostics.warnings.join(" "));
  const about = diagnostics.exact_outputs.includes("information") ? "" : "about ";
  const row = ([name, nats]) =>
    h("li", [link(name), h("span", { class: "value" }, `${about}${(nats / Math.LN2).toPrecision(2)} bits`)]);
  return h("ol", { id: "informative", class: "ranking" }, ranked.slice(0, FEW).map(row));
}

function NextObservation() {
  const [outcome, names] = [information(), [...variables.value.keys()].filter((name) => !evidence.value.has(name))];
  const offered =
    names.length > MOST_LISTED
      ? [...new Set([target.value, state.place.focus || target.value, ...names.slice(0, FEW)])]
      : names;
  return card("What to observe next", [
    field(
      "To learn most about",
      select(offered, target.value, (name) => setPlace({ target: name }), { id: "target" }),
    ),
    !outcome && button("Rank the observations", () => information(true)),
    outcome && (outcome.result ? ranking(outcome.result) : awaited(outcome, "Ranking…")),
  ]);
}

export const Effects = () =>
  result.value?.beliefs
    ? [evidence.value.size > 0 && h(Moves), target.value !== undefined && h(NextObservation)]
    : null;

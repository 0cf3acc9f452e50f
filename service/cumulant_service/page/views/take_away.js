// The answer as files, the most probable state, samples, and the request as a command.

import { asCurl } from "../api.js";
import { figure, observed } from "../figures.js";
import { copy, save, saveCsv } from "../files.js";
import { tell } from "../running.js";
import { bestState, samples } from "../side_questions.js";
import { evidence, isExact, isHuge, own, request, result, state, variables } from "../state.js";
import { awaited, button, card, muted } from "./parts.js";

const { h, ref } = Vue;

function fileName(ending) {
  const stem = (state.place.title || "model").replace(/\.\w+(\.gz)?$/, "");
  return `${stem}-`.replace(/[^\p{L}\p{N}]+/gu, "-") + ending;
}

function saveBeliefs() {
  const { beliefs, belief_bounds, diagnostics } = result.value;
  const error = isExact.value ? 0 : (diagnostics.errors?.beliefs ?? "unknown");
  const rows = [...variables.value]
    .filter(([name]) => own(beliefs, name))
    .flatMap(([name, states]) => {
      const seen = evidence.value.has(name) ? observed(["", evidence.value.get(name)]).slice(" = ".length) : "";
      return states.map((label) => [
        name,
        label,
        beliefs[name][label],
        error,
        ...(own(belief_bounds, name)?.[label] ?? ["", ""]),
        seen,
      ]);
    });
  saveCsv(fileName("beliefs.csv"), [
    ["variable", "state", "belief", "error", "proved_lower", "proved_upper", "evidence"],
    ...rows,
  ]);
}

async function saveSamples() {
  const [name, columns] = [fileName("samples.csv"), [...variables.value]];
  const { samples: rows, log_weights, diagnostics } = await samples();
  const weight = (index) => (log_weights ? [log_weights[index] ?? -Infinity] : []);
  const named = rows.map((row, index) => [...row.map((position, k) => columns[k][1][position]), ...weight(index)]);
  saveCsv(name, [[...columns.map(([variable]) => variable), ...(log_weights ? ["log_weight"] : [])], ...named]);
  if (diagnostics.warnings.length) tell(diagnostics.warnings.join(" "));
}

function best(outcome) {
  const answer = outcome.result;
  if (!answer?.assignment) return awaited(outcome, answer?.diagnostics.warnings.join(" ") ?? "Searching…");
  const { lower, upper, exact } = answer.log_weight;
  const proof = exact ? "It is proved best" : `None is above ${figure(upper, Math.ceil)}`;
  const saveIt = () =>
    saveCsv(fileName("most-probable.csv"), [["variable", "state"], ...Object.entries(answer.assignment)]);
  return muted(
    [
      `★ marks the most probable joint state found, of log-weight ${figure(lower)}. ${proof}. `,
      button("Save as CSV", saveIt, { class: "link" }),
    ],
    { id: "best" },
  );
}

export const TakeAway = {
  setup() {
    const isSampling = ref(false);
    function sample() {
      isSampling.value = true;
      saveSamples()
        .catch((error) => tell(error.message))
        .finally(() => (isSampling.value = false));
    }
    return () => {
      if (!state.model) return null;
      const [answer, outcome, command] = [result.value, bestState(), asCurl(request())];
      const isListed = state.model.variables.length === state.model.variable_count; // a sample's columns need the order
      return card("Take it away", [
        h("div", { class: "pair" }, [
          button(isHuge.value ? "Listed beliefs as CSV" : "Beliefs as CSV", saveBeliefs, {
            disabled: !answer?.beliefs,
          }),
          button(
            "Answer as JSON",
            () => save(fileName("answer.json"), JSON.stringify({ request: state.run.request, ...answer })),
            { disabled: !answer },
          ),
          button("Most probable state", () => bestState(true), { disabled: Boolean(outcome) }),
          button(isSampling.value ? "Sampling…" : "Samples as CSV", sample, {
            disabled: isSampling.value || !isListed,
            title: isListed ? undefined : "For a model this large, use the command `cumulant sample`.",
          }),
        ]),
        outcome && best(outcome),
        h("details", [
          h("summary", "This request as curl"),
          h("pre", { id: "curl" }, command),
          button("Copy", ({ target }) => copy(command, target)),
        ]),
      ]);
    };
  },
};

// What stays in view: the result, the evidence, and anything that went wrong.

import { duration, figure, observed, withError } from "../figures.js";
import { cancel, observe, runAgain, setEvidence, undo } from "../running.js";
import { evidence, isRunning, result, state } from "../state.js";
import { ReaderFields } from "./models.js";
import { button } from "./parts.js";

const { h } = Vue;

const MOST_CHIPS = 200;
const STOPS = {
  exact: "Exact",
  converged: "Converged",
  gap: "Narrow enough",
  time: "Used its time",
  iterations: "Used its iterations",
  cancelled: "Cancelled",
};

export const latestBracket = () => result.value?.log_z ?? state.run?.points.at(-1);
const conflict = () => state.run?.problem?.conflict ?? [];

function status() {
  const { run, reading } = state;
  if (reading) return [`Reading ${reading.name}…`, "busy"];
  if (!run) return state.notice || state.keyWanted ? ["No model"] : ["Opening…", "busy"];
  if (run.problem) return ["No answer"];
  if (run.result) {
    const { stop, seconds } = run.result.diagnostics;
    return [`${STOPS[stop]} · ${duration(seconds)}`, stop];
  }
  if (run.isOffline) return ["Reconnecting…", "busy"];
  return [run.status === "queued" && run.ahead ? `Queued behind ${run.ahead}` : "Running…", "busy"];
}

function headline(bracket) {
  if (bracket?.exact) return ["log Z = ", h("b", { id: "exact" }, figure(bracket.estimate))];
  return [
    "log Z in [",
    h("b", { id: "lower" }, figure(bracket?.lower, Math.floor)),
    ", ",
    h("b", { id: "upper" }, figure(bracket?.upper, Math.ceil)),
    "]",
    bracket?.estimate != null && h("span", { class: "roomy" }, ` ≈ ${withError(bracket.estimate, bracket.error)}`),
  ];
}

export function StatusBar() {
  const [[text, kind], pairs] = [status(), state.place.evidence];
  const first = pairs
    .toReversed()
    .toSorted(([a], [b]) => conflict().includes(b) - conflict().includes(a))
    .slice(0, MOST_CHIPS);
  const chip = (pair, index) =>
    button(`${observed(pair)} ✕`, () => observe(pair[0]), {
      key: pair[0],
      title: "Remove this observation",
      class: { conflict: conflict().includes(pair[0]) },
      tabindex: index < 3 ? 0 : -1,
    });
  return h("div", { class: "bar" }, [
    h("p", { id: "headline" }, headline(latestBracket())),
    h("span", { id: "status", role: "status", class: ["badge", kind] }, text),
    button("Run", runAgain, { class: "primary", disabled: !state.model || Boolean(state.reading) }),
    button("Cancel", cancel, { disabled: !isRunning.value && !state.reading }),
    h("div", { class: "evidence" }, [
      h(
        "div",
        { id: "evidence", class: "chips" },
        pairs.length ? first.map(chip) : h("span", { class: "muted" }, "No evidence. Click a state to observe it."),
      ),
      button("Undo", undo, { disabled: !pairs.length && !state.undo.length }),
      button("Clear all", () => setEvidence([]), { disabled: !pairs.length }),
    ]),
  ]);
}

function runProblem({ code, message }) {
  if (!conflict().length)
    return [h("p", message), code === "zero_probability" && evidence.value.size > 0 && button("Undo", undo)];
  const named = conflict().map((name) =>
    evidence.value.has(name) ? observed([name, evidence.value.get(name)]) : name,
  );
  const lead = named.length > 1 ? "These observations cannot all hold" : "This observation is impossible";
  return [h("p", `${lead}: ${named.join(", ")}.`), button("Undo", undo, { class: "primary" })];
}

export function Notice() {
  const { notice, run } = state;
  const dismiss = button("✕", () => (state.notice = null), { "aria-label": "Dismiss" });
  const content = notice
    ? [h("p", notice.text), dismiss, notice.action === "reader" && h(ReaderFields)]
    : run?.problem && runProblem(run.problem);
  return content ? h("div", { class: "notice", role: "alert" }, content) : null;
}

// What the page asks beside its run. Each answer is kept under its request, so it is never shown for another.

import { followJob, get, modelPath, post, startJob } from "./api.js";
import { keptResult } from "./running.js";
import { budget, evidence, isExact, query, result, state, subject, variables } from "./state.js";

const { computed, shallowReactive } = Vue;

const MOST_SECONDS = 10;
const MOST_KEPT = 24;
const SAMPLES = 1000;
const COMPARED = ["auto", "mean_field", "trw", "mini_bucket", "bethe", "kikuchi", "monte_carlo"];
const outcomes = shallowReactive(new Map());

// { result }, { problem } or, while it runs, {}. Undefined if it was never asked and is not to be.
function outcome(key, fetchIt, shouldAsk) {
  if (shouldAsk && !outcomes.has(key)) {
    if (outcomes.size >= MOST_KEPT) outcomes.delete(outcomes.keys().next().value);
    outcomes.set(key, {});
    fetchIt().then((found) => outcomes.set(key, { result: found }), (problem) => outcomes.set(key, { problem }));
  }
  return outcomes.get(key);
}

const asked = (path, body, shouldAsk) => outcome(JSON.stringify([path, body]), () => post(path, body), shouldAsk);
const briefly = (about = subject()) => ({ ...about, budget: budget(MOST_SECONDS) });

// The beliefs without the evidence. They wait for the run, which then has the cores to itself.
export const before = computed(() => {
  if (!state.model || !evidence.value.size) return null;
  const [about, isDue] = [subject([]), Boolean(result.value)];
  return keptResult(about) ?? asked("infer", { ...briefly(about), query: query() }, isDue)?.result ?? null;
});

export const target = computed(() => {
  const isOpen = (name) => variables.value.has(name) && !evidence.value.has(name);
  return isOpen(state.place.target) ? state.place.target : [...variables.value.keys()].find(isOpen);
});

export function information(isWanted) {
  const isCheap = isExact.value && result.value.diagnostics.seconds < 1;
  return asked("infer", { ...briefly(), outputs: ["information"], target: target.value, query: query() }, isWanted || isCheap);
}

export const bestState = (isWanted) => asked("map", briefly(), isWanted);
export const samples = () => post("sample", { ...briefly(), count: SAMPLES });

export function layout(around) {
  const path = `${modelPath(state.model.id)}/layout?${new URLSearchParams(around ? { around } : {})}`;
  return outcome(path, () => get(path), true);
}

export async function compare() {
  const about = subject();
  const rows = COMPARED.map((name) => shallowReactive({ request: { ...about, method: { name }, budget: budget(), outputs: [] } }));
  const comparison = (state.comparison = { subject: about, rows });
  for (const row of rows) {
    if (state.comparison !== comparison) return;
    try {
      row.job = await startJob(row.request);
      row.result = await followJob(row.job, () => {});
    } catch (problem) {
      row.problem = problem;
    }
  }
}

// What the page asks beside its run. Each answer is kept under its request, so it is never shown for another.

import { cancelJob, followJob, get, modelPath, post, startJob } from "./api.js";
import { keptResult } from "./running.js";
import { budget, evidence, isExact, query, result, state, subject, variables } from "./state.js";

const { computed, shallowReactive } = Vue;

const MOST_SECONDS = 10;
const MOST_KEPT = 24;
const SAMPLES = 1000;
const COMPARED = ["auto", "mean_field", "trw", "mini_bucket", "bethe", "kikuchi", "monte_carlo"];
// Apart, so that many answers do not push out the layout that is on the screen.
const [answers, layouts] = [shallowReactive(new Map()), shallowReactive(new Map())];

// { result }, { problem, retry } or, while it runs, {}. Undefined if it was never asked and is not to be.
function outcome(outcomes, key, fetchIt, shouldAsk) {
  function start() {
    outcomes.set(key, {});
    fetchIt().then(
      (found) => outcomes.set(key, { result: found }),
      (problem) => outcomes.set(key, { problem, retry: start }),
    );
  }
  if (shouldAsk && !outcomes.has(key)) {
    if (outcomes.size >= MOST_KEPT) outcomes.delete(outcomes.keys().next().value);
    start();
  }
  return outcomes.get(key);
}

const asked = (path, body, shouldAsk) =>
  outcome(answers, JSON.stringify([path, body]), () => post(path, body), shouldAsk);
const briefly = (about = subject(), { seconds, memory_mb } = budget()) => ({
  ...about,
  budget: { seconds: Math.min(seconds, MOST_SECONDS), memory_mb },
});
// What is asked unprompted has the run's budget, so that typing a new one asks nothing.
const likeTheRun = (about) => ({ ...briefly(about, state.run?.budget), query: query() });

// The beliefs without the evidence. They wait for the run, which then has the cores to itself.
export const withoutEvidence = computed(() => {
  if (!state.model || !evidence.value.size) return null;
  const [about, isDue] = [subject([]), Boolean(result.value)];
  return keptResult(about) ? { result: keptResult(about) } : asked("infer", likeTheRun(about), isDue);
});
export const before = computed(() => withoutEvidence.value?.result ?? null);

export const target = computed(() => {
  const isOpen = (name) => variables.value.has(name) && !evidence.value.has(name);
  return isOpen(state.place.target) ? state.place.target : [...variables.value.keys()].find(isOpen);
});

export function information(isWanted) {
  const isCheap = isExact.value && result.value.diagnostics.seconds < 1;
  return asked("infer", { ...likeTheRun(), outputs: ["information"], target: target.value }, isWanted || isCheap);
}

export const bestState = (isWanted) => asked("map", briefly(), isWanted);
export const samples = () => post("sample", { ...briefly(), count: SAMPLES });

export function layout(around) {
  const path = `${modelPath(state.model.id)}/layout?${new URLSearchParams(around ? { around } : {})}`;
  return outcome(layouts, path, () => get(path), true);
}

export function closeComparison() {
  for (const { job, result: answer } of state.comparison?.rows ?? []) if (job && !answer) cancelJob(job);
  state.comparison = null;
}

export async function compare() {
  closeComparison();
  const about = subject();
  const rows = COMPARED.map((name) =>
    shallowReactive({ request: { ...about, method: { name }, budget: budget(), outputs: [] } }),
  );
  const comparison = (state.comparison = { subject: about, rows });
  for (const row of rows) {
    if (state.comparison !== comparison) return;
    try {
      row.job = await startJob(row.request);
      if (state.comparison !== comparison) return cancelJob(row.job);
      row.result = await followJob(row.job, () => {});
    } catch (problem) {
      row.problem = problem;
    }
  }
}

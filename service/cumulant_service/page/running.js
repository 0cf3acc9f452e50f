// Makes the model and the run agree with the place. Only Cancel, or a new question to the same model, stops a job.

import { cancelJob, DIRECT_SECONDS, followJob, get, jobPath, modelPath, post, startJob } from "./api.js";
import { EXAMPLES } from "./examples.js";
import { DEFAULTS, readPlace } from "./place.js";
import { budget, evidence, isRunning, isSame, own, request, setPlace, state, subject, variables } from "./state.js";

const QUICK_SECONDS = 0.3; // a model that is answered within this needs no job
const MOST_KEPT = 12;
let kept = []; // finished runs of this model, so that Back and Undo are instant

export const tell = (text, action) => (state.notice = { text, action });
export const keptResult = (about) =>
  kept.find((run) => run.isWhole && run.result.beliefs && isSame(run.subject, about))?.result;

export function arrive() {
  state.undo = []; // it was about the place that has been left
  try {
    state.place = readPlace();
  } catch {
    leave();
    Object.assign(state, { place: DEFAULTS, model: null });
    return tell("This link is damaged, perhaps cut short. Choose a model to begin.");
  }
  return settle();
}

export function go(changes) {
  setPlace({ job: "", ...changes }, true);
  return settle();
}

// A file that is still being read would otherwise land on whatever comes next.
function leave() {
  state.run?.watching.abort();
  state.reading?.controller.abort();
  Object.assign(state, { earlier: state.run?.result ?? state.earlier, run: null, reading: null, notice: null });
}

async function settle() {
  leave();
  if (!state.model || state.model.id !== state.place.model) {
    Object.assign(state, { model: null, earlier: null, undo: [] });
    kept = [];
    if (!(await loadModel())) return;
  }
  const { job } = state.place;
  const isThisRun = (run) => (job ? run.job === job : run.isWhole && isSame(run.request, request()));
  state.run ??= kept.find((run) => isSame(run.subject, subject()) && isThisRun(run)) ?? begin(job);
  if (state.run.result) setPlace({ job: state.run.job });
}

// An example is made again if this server, or this key, does not have it.
async function loadModel() {
  const { model: id, title } = state.place;
  const example = EXAMPLES.find((each) => each.title === title) ?? (id ? undefined : EXAMPLES[0]);
  const remake = async () => get(modelPath((await post("models", example.make())).id));
  const isWanted = () => state.place.model === id && state.place.title === title;
  try {
    const model = await (id
      ? get(modelPath(id)).catch((error) => (example ? remake() : Promise.reject(error)))
      : remake());
    if (!isWanted()) return false;
    setPlace({ model: model.id, title: example?.title ?? title });
    state.model = model;
    return true;
  } catch (error) {
    const isGone = error.status === 404;
    if (isWanted())
      tell(isGone ? "This link's model is not stored here under your key. Open its file again." : error.message);
    return false;
  }
}

function begin(job) {
  const run = Vue.shallowReactive({
    request: request(),
    subject: subject(),
    budget: budget(),
    job,
    points: [],
    watching: new AbortController(),
  });
  answer(run).then(
    (result) => {
      Object.assign(run, { result, isWhole: result.diagnostics.stop !== "cancelled" });
      if (run.subject.model_id === state.model?.id) kept = [run, ...kept].slice(0, MOST_KEPT);
    },
    (problem) => (run.problem = problem),
  );
  return run;
}

async function answer(run) {
  const { signal } = run.watching;
  if (run.job) await checkJob(run);
  signal.throwIfAborted();
  if (!run.job) {
    if (isQuick(run.request)) return post("infer", run.request, { signal });
    run.job = await startJob(run.request);
    if (state.run === run) setPlace({ job: run.job });
    if (run.isCancelled) cancelJob(run.job);
  }
  const onNews = (news) => {
    run.isOffline = !news;
    if (news)
      Object.assign(run, {
        status: news.status,
        ahead: news.jobs_ahead,
        points: [...run.points, { ...news.log_z, seconds: news.seconds }],
      });
  };
  return followJob(run.job, onNews, signal);
}

// A job that has expired, or that was about something else, gives way to a new one.
async function checkJob(run) {
  const sent = await get(`${jobPath(run.job)}/request`).catch((error) =>
    error.status === 404 ? null : Promise.reject(error),
  );
  const [ours, theirs] = [run.subject.evidence, sent?.evidence ?? {}];
  const agrees = Object.keys({ ...ours, ...theirs }).every((name) => isSame(ours[name] ?? null, theirs[name] ?? null));
  if (sent && agrees && (sent.model_id ?? run.subject.model_id) === run.subject.model_id) run.request = sent;
  else run.job = "";
}

// More evidence makes a sum no harder. Less may make it far too wide.
function isQuick(wanted) {
  const wasQuick = ({ request: sent, subject: about, result: { diagnostics } }) =>
    diagnostics.stop === "exact" &&
    diagnostics.seconds < QUICK_SECONDS &&
    isSame([sent.method, sent.outputs], [wanted.method, wanted.outputs]) &&
    Object.keys(about.evidence).every((name) => own(wanted.evidence, name) !== undefined);
  return wanted.budget.seconds <= DIRECT_SECONDS && kept.some(wasQuick);
}

function cancelRun() {
  if (!isRunning.value) return;
  state.run.isCancelled = true;
  if (state.run.job) cancelJob(state.run.job);
}

export function cancel() {
  if (state.reading) state.reading.controller.abort();
  else cancelRun();
}

export function ask(changes) {
  if (state.reading) return;
  if (isRunning.value) setPlace({ job: "" }); // so that Back asks again, and does not show a run that was cut short
  cancelRun();
  const asked = state.place.asked.filter((name) => !state.run?.problem || variables.value.has(name)); // drops a typo
  go({ asked, ...changes });
}

export function runAgain() {
  kept = kept.filter((run) => !isSame(run.request, request()));
  ask({});
}

export function setEvidence(pairs, changes) {
  if (state.reading) return;
  state.undo = [...state.undo, state.place.evidence];
  ask({ evidence: pairs, ...changes });
}

// With no observation, the variable is unobserved again.
export function observe(name, observation, changes) {
  const others = [...evidence.value].filter(([other]) => other !== name);
  setEvidence(observation === undefined ? others : [...others, [name, observation]], changes);
}

export function undo() {
  if (state.reading) return;
  const pairs = state.undo.at(-1) ?? state.place.evidence.slice(0, -1);
  state.undo = state.undo.slice(0, -1);
  ask({ evidence: pairs });
}

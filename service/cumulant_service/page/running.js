// Makes the model and the run agree with the place. Only Cancel, or a new question to the same model, stops a job.

import { cancelJob, DIRECT_SECONDS, followJob, get, jobPath, modelPath, post, startJob } from "./api.js";
import { EXAMPLES } from "./examples.js";
import { DEFAULTS, readPlace } from "./place.js";
import { evidence, isRunning, isSame, request, setPlace, state, subject } from "./state.js";

const QUICK_SECONDS = 0.3; // a model that is answered within this needs no job
const MOST_KEPT = 12;
let kept = []; // finished runs of this model, so that Back and Undo are instant

export const tell = (text, action) => (state.notice = { text, action });
export const keptResult = (about) => kept.find((run) => run.isWhole && isSame(run.subject, about))?.result;

export function arrive() {
  try {
    state.place = readPlace();
  } catch {
    state.place = DEFAULTS;
    return tell("This link is damaged, perhaps cut short. Choose a model to begin.");
  }
  return settle();
}

export function go(changes) {
  setPlace({ job: "", ...changes }, true);
  return settle();
}

async function settle() {
  state.run?.watching.abort();
  Object.assign(state, { earlier: state.run?.result ?? state.earlier, run: null, notice: null });
  if (!state.model || state.model.id !== state.place.model) {
    Object.assign(state, { model: null, earlier: null, undo: [] });
    kept = [];
    if (!(await loadModel())) return;
  }
  const { job } = state.place;
  state.run ??= kept.find((run) => (job ? run.job === job : run.isWhole && isSame(run.request, request()))) ?? begin(job);
  if (state.run.result) setPlace({ job: state.run.job });
}

// An example is made again if this server, or this key, does not have it.
async function loadModel() {
  const { model: id, title } = state.place;
  const example = id || title ? EXAMPLES.find((each) => each.title === title) : EXAMPLES[0];
  const remake = async () => get(modelPath((await post("models", example.make())).id));
  const isWanted = () => state.place.model === id && state.place.title === title;
  try {
    const model = await (id ? get(modelPath(id)).catch((error) => (example ? remake() : Promise.reject(error))) : remake());
    if (!isWanted()) return false;
    setPlace({ model: model.id, title: example?.title ?? title });
    state.model = model;
    return true;
  } catch (error) {
    const isGone = error.status === 404;
    if (isWanted()) tell(isGone ? "This link's model is not stored here under your key. Open its file again." : error.message);
    return false;
  }
}

function begin(job) {
  const run = Vue.shallowReactive({ request: request(), subject: subject(), job, points: [], watching: new AbortController() });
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
  if (!run.job) {
    if (isQuick(run.request)) return post("infer", run.request, { signal });
    run.job = await startJob(run.request);
    if (state.run === run) setPlace({ job: run.job });
    if (run.isCancelled) cancelJob(run.job);
  }
  const onNews = (news) => {
    run.isOffline = !news;
    if (news) Object.assign(run, { status: news.status, ahead: news.jobs_ahead, points: [...run.points, { ...news.log_z, seconds: news.seconds }] });
  };
  return followJob(run.job, onNews, signal);
}

// A job that has expired, or that was about something else, gives way to a new one.
async function checkJob(run) {
  const sent = await get(`${jobPath(run.job)}/request`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  const [ours, theirs] = [run.subject.evidence, sent?.evidence ?? {}];
  const agrees = Object.keys({ ...ours, ...theirs }).every((name) => isSame(ours[name] ?? null, theirs[name] ?? null));
  if (sent && agrees && (sent.model_id ?? run.subject.model_id) === run.subject.model_id) run.request = sent;
  else run.job = "";
}

function isQuick({ method, budget, outputs }) {
  const last = kept.find((run) => isSame([run.request.method, run.request.outputs], [method, outputs]))?.result.diagnostics;
  return budget.seconds <= DIRECT_SECONDS && last?.stop === "exact" && last.seconds < QUICK_SECONDS;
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
  cancelRun();
  go(changes);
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
  const pairs = state.undo.at(-1) ?? state.place.evidence.slice(0, -1);
  state.undo = state.undo.slice(0, -1);
  ask({ evidence: pairs });
}

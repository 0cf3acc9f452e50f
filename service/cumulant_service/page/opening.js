// Models and evidence from files, examples, the store and earlier jobs.

import { get, jobPath, post } from "./api.js";
import { save } from "./files.js";
import { DEFAULTS, titleOf } from "./place.js";
import { go, setEvidence, tell } from "./running.js";
import { state } from "./state.js";

const WITHOUT_A_CONTROL = ["likelihoods", "interventions", "beta"];
const isEvidence = (file) => /\.evid$/i.test(file.name);
let refused = []; // files that another format or encoding may still read

export function openModel(model, title, changes) {
  const { method, seconds, memory } = state.place;
  return go({ ...DEFAULTS, method, seconds, memory, model, title, ...changes });
}

export function setReader(changes) {
  state.reader = { ...state.reader, ...changes };
  if (state.notice?.action === "reader") openFiles(refused);
}

// Until the files are read, the model and the run in hand stay as they are.
export async function openFiles(files) {
  const [models, evidenceFiles] = [files.filter((file) => !isEvidence(file)), files.filter(isEvidence)];
  if (!files.length) return;
  if (models.length > 1 || evidenceFiles.length > 1)
    return tell("Choose one model, with at most one evidence file (.evid).");
  if (!models.length && !state.model) return tell("Choose the model together with its evidence file.");
  state.reading?.controller.abort();
  const reading = (state.reading = { name: (models[0] ?? files[0]).name, controller: new AbortController() });
  const { signal } = reading.controller;
  state.notice = null;
  try {
    const id = models.length ? await store(models[0], signal) : state.model.id;
    const found = evidenceFiles.length
      ? await post(`models/${id}/evidence`, evidenceFiles[0], { signal })
      : { evidence: {}, warnings: [] };
    signal.throwIfAborted();
    state.reading = null;
    if (models.length) await openModel(id, reading.name, { evidence: Object.entries(found.evidence) });
    else setEvidence(Object.entries(found.evidence));
    if (found.warnings.length) tell(found.warnings.join(" "));
  } catch (error) {
    if (state.reading === reading) state.reading = null;
    if (signal.aborted) return;
    refused = files;
    tell(`${files.map(({ name }) => name).join(" with ")} was not opened. ${error.message}`, "reader");
  }
}

async function store(file, signal) {
  const [body, options] = [new FormData(), Object.entries(state.reader).filter(([, value]) => value)];
  body.append("file", file);
  return (await post(`models?${new URLSearchParams(options)}`, body, { signal })).id;
}

// A job of another operation has nothing to draw, so its answer is saved.
export async function openJob({ id, operation }) {
  try {
    if (operation !== "infer") return save(`${operation}-${id}.json`, JSON.stringify(await get(jobPath(id))));
    const sent = await get(`${jobPath(id)}/request`);
    const model = sent.model_id ?? (await post("models", sent.model)).id;
    await openModel(model, titleOf(model), {
      job: id,
      evidence: Object.entries(sent.evidence ?? {}).filter(([, observation]) => observation !== null),
      more: Object.fromEntries(
        WITHOUT_A_CONTROL.filter((name) => sent[name] != null).map((name) => [name, sent[name]]),
      ),
      method: sent.method?.name ?? DEFAULTS.method,
      seconds: sent.budget?.seconds ?? 10,
      memory: sent.budget?.memory_mb ?? DEFAULTS.memory,
      bounds: Boolean(sent.outputs?.includes("belief_bounds")),
    });
  } catch (error) {
    tell(error.message);
  }
}

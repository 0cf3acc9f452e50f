// The one state, and what follows from it. A field is replaced whole, never changed in place.

import { DEFAULTS, writePlace } from "./place.js";

const { computed, shallowReactive } = Vue;

const MOST_ASKED = 250_000; // variables whose beliefs a browser takes in a moment
const FIRST_OF_A_HUGE_MODEL = 1000;

export const state = shallowReactive({
  place: DEFAULTS,
  model: null, // the summary of place.model, once it has come
  run: null, // { request, budget, job, status, ahead, points, result, problem, isOffline }, about place.evidence
  earlier: null, // the last result, whose bars stay faintly until the next
  undo: [], // earlier evidence
  reading: null, // { name, controller } while a file is on its way
  reader: { format: "", encoding: "" },
  comparison: null,
  notice: null, // { text, action }
  keyWanted: null, // the function that lets the waiting requests go on
  choices: { formats: [], methods: { auto: "" } },
  isDragging: false,
});

export function setPlace(changes, isNewEntry = false) {
  state.place = { ...state.place, ...changes };
  writePlace(state.place, isNewEntry);
}

export const evidence = computed(() => new Map(state.place.evidence));
export const result = computed(() => state.run?.result ?? null);
export const isRunning = computed(() => Boolean(state.run && !state.run.result && !state.run.problem));
export const isExact = computed(() => Boolean(result.value?.diagnostics.exact_outputs.includes("beliefs")));
export const isHuge = computed(() => state.model?.variable_count > MOST_ASKED);

const listed = computed(() => new Map(state.model?.variables.map(({ name, states }) => [name, states])));

// Each variable's states. A large model's summary is cut short, and the answer names the rest.
export const variables = computed(() => {
  if (!state.model?.truncated) return listed.value;
  const answered = Object.entries((result.value ?? state.earlier)?.beliefs ?? {});
  const named = answered.map(([name, row]) => [name, listed.value.get(name) ?? Object.keys(row)]);
  return new Map(isHuge.value ? named : [...listed.value, ...named]);
});

// The fields that say what is asked about, whatever the operation and the settings.
export function subject(pairs = state.place.evidence) {
  const { model, more } = state.place;
  return { model_id: model, evidence: Object.fromEntries(pairs.toSorted(([a], [b]) => (a < b ? -1 : 1))), ...more };
}

export const budget = () => ({ seconds: state.place.seconds, memory_mb: state.place.memory });

export function query() {
  if (!isHuge.value) return undefined;
  const first = state.model.variables.slice(0, FIRST_OF_A_HUGE_MODEL).map(({ name }) => name);
  return [...new Set([...state.place.asked, ...first])];
}

export function request() {
  const { method, bounds } = state.place;
  const outputs = ["beliefs", ...(bounds ? ["belief_bounds"] : []), "trace"];
  return { ...subject(), method: { name: method }, budget: budget(), outputs, query: query() };
}

export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// A name such as "constructor" must not find what every object inherits.
export const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

// The service's HTTP API. Paths are relative, so the page works under any prefix.

import { state } from "./state.js";

const KEY = "cumulant-key";
const RECONNECT_MS = 1000;
export const DIRECT_SECONDS = 30; // a longer budget makes a job
let keyGiven = null;

export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
  }
}

const authorisation = (key) => (key ? { Authorization: `Bearer ${key}` } : {});

// People paste a whole header, or a whole entry of CUMULANT_API_KEYS. Returns whether the server takes it.
export async function offerKey(text) {
  const given = text.trim().replace(/^(Authorization:\s*)?Bearer\s+/i, "");
  for (const key of new Set([given, given.slice(given.indexOf(":") + 1).trim()])) {
    if (!/^[ -~]+$/.test(key) || (await fetch("v1/models?limit=1", { headers: authorisation(key) })).status === 401)
      continue;
    sessionStorage.setItem(KEY, key);
    state.keyWanted?.();
    state.keyWanted = keyGiven = null;
    return true;
  }
  return false;
}

async function send(method, path, { body, headers, signal } = {}) {
  const isJson = body && !(body instanceof FormData || body instanceof Blob);
  const type = isJson ? { "Content-Type": "application/json" } : {};
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const all = { ...type, ...headers, ...authorisation(key) };
    const response = await fetch(path, {
      method,
      signal,
      headers: all,
      body: isJson ? JSON.stringify(body) : body,
    }).catch((error) =>
      Promise.reject(signal?.aborted ? error : new Problem({ detail: "The server cannot be reached." })),
    );
    if (response.ok) return response;
    if (response.status !== 401) {
      const fallback = { status: response.status, detail: `The server answered ${response.status}.` };
      throw new Problem({ ...fallback, ...(await response.json().catch(() => ({}))) });
    }
    if (key === sessionStorage.getItem(KEY)) await (keyGiven ??= new Promise((resolve) => (state.keyWanted = resolve)));
  }
}

export const get = async (path, signal) => (await send("GET", `v1/${path}`, { signal })).json();
export const post = async (path, body, more) => (await send("POST", `v1/${path}`, { body, ...more })).json();
export const choices = async () => (await fetch("page/choices.json")).json();

export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
export const modelPath = (id) => `models/${encodeURIComponent(id)}`;
export const startJob = async (body) => (await post("infer", body, { headers: { Prefer: "respond-async" } })).id;
export const cancelJob = (id) => post(`${jobPath(id)}/cancel`).catch(() => {}); // its stream tells how it ended

// The job's result. `onNews` gets each progress event, and null while the server is out of reach.
export async function followJob(id, onNews, signal) {
  for (;;) {
    try {
      for await (const { name, data } of events(await send("GET", `v1/${jobPath(id)}/events`, { signal }))) {
        if (name === "progress") onNews(data);
        if (name !== "done") continue;
        if (data.result) return data.result;
        throw new Problem({ ...(data.problem ?? { detail: "Cancelled before there was an answer." }), isFinal: true });
      }
    } catch (error) {
      if (signal?.aborted || error.isFinal || (error.status < 500 && error.status !== 429)) throw error;
    }
    onNews(null);
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

// EventSource cannot send a key.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    pending += chunk.value;
    if (!chunk.value.includes("\n")) continue; // a large answer is one long line
    const blocks = pending.split("\n\n");
    pending = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(`${name}:`))
          ?.slice(name.length + 1);
      if (field("data")) yield { name: field("event").trim(), data: JSON.parse(field("data")) };
    }
  }
}

export function asCurl(request) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = sessionStorage.getItem(KEY) ? ' -H "Authorization: Bearer ${CUMULANT_API_KEY:?set it to your key}"' : "";
  const url = new URL("v1/infer", document.baseURI);
  const ask = [
    `curl -sS${key} ${quoted(url.href)}`,
    "-H 'Content-Type: application/json'",
    `-d ${quoted(JSON.stringify(request))}`,
  ].join(" \\\n  ");
  if (request.budget.seconds <= DIRECT_SECONDS) return ask;
  return [
    `job=$(${ask} \\\n  -o /dev/null -w '%header{location}')`,
    `echo "Waiting for $job. The answer is its result." >&2`,
    `curl -sSN${key} ${quoted(url.origin)}"$job/events" | sed -n '/^event: done/{n;s/^data: //p;}'`,
  ].join("\n");
}

// All that a reload, Back or a shared link must restore. It is kept after the #, which no server sees.

export const DEFAULTS = {
  model: "",
  title: "",
  evidence: [], // [variable, observation] pairs, oldest first
  more: {}, // fields of a job from elsewhere that have no control here, such as beta
  asked: [], // variables asked for by name, in a model too large to ask about in full
  method: "auto",
  seconds: 3,
  memory: 2048,
  bounds: false,
  target: "",
  view: "",
  focus: "",
  job: "",
};

// The server keeps no titles, so this browser does.
const TITLE = "cumulant-title-";
export const titleOf = (id) => localStorage.getItem(TITLE + id) ?? "";

const isText = (name) => typeof DEFAULTS[name] === "string";
const sortOf = (value) => Object.prototype.toString.call(value);

export function readPlace() {
  const place = { ...DEFAULTS };
  for (const [name, text] of new URLSearchParams(location.hash.slice(1))) {
    if (!Object.hasOwn(DEFAULTS, name)) continue;
    place[name] = isText(name) ? text : JSON.parse(text);
    if (sortOf(place[name]) !== sortOf(DEFAULTS[name])) throw new SyntaxError(name);
  }
  return { ...place, evidence: [...new Map(place.evidence)] };
}

export function writePlace(place, isNewEntry) {
  if (place.model && place.title) localStorage.setItem(TITLE + place.model, place.title);
  const changed = Object.entries(place).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(DEFAULTS[name]),
  );
  const fields = new URLSearchParams(
    changed.map(([name, value]) => [name, isText(name) ? value : JSON.stringify(value)]),
  );
  history[isNewEntry ? "pushState" : "replaceState"](null, "", `#${fields}`);
}

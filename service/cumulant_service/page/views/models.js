// Choosing a model: a file, an example, or what the server has stored.

import { cancelJob, get } from "../api.js";
import { EXAMPLES } from "../examples.js";
import { counted } from "../figures.js";
import { openFiles, openJob, openModel, setReader } from "../opening.js";
import { titleOf } from "../place.js";
import { tell } from "../running.js";
import { state } from "../state.js";
import { button, card, field, muted, select } from "./parts.js";

const { h, ref, shallowRef } = Vue;

const PAGE = 10;

export function ModelChoice() {
  const titles = EXAMPLES.map(({ title }) => title);
  const current = state.place.title || "A stored model";
  function onChange({ target }) {
    openFiles([...target.files]);
    target.value = "";
  }
  return [
    select([...new Set([current, ...titles])], current, (title) => titles.includes(title) && openModel("", title), {
      id: "example",
      "aria-label": "Model",
    }),
    h("label", { class: "file", title: "A model, with its .evid file if it has one. Dropping them works too." }, [
      h("input", { id: "file", type: "file", multiple: true, class: "unseen", onChange }),
      "Open a file",
    ]),
  ];
}

export const ReaderFields = () =>
  h("div", { class: "pair" }, [
    field(
      "File format",
      select([["", "From its name"], ...state.choices.formats], state.reader.format, (format) => setReader({ format })),
    ),
    field(
      "Encoding",
      h("input", {
        value: state.reader.encoding,
        placeholder: "utf-8",
        onChange: ({ target }) => setReader({ encoding: target.value.trim() }),
      }),
    ),
  ]);

const when = (moment) => new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// A list of the store, read when it is opened and again whenever the page's own run changes.
const Stored = {
  props: ["path", "title", "row"],
  setup(props) {
    const [isOpen, items, cursor] = [ref(false), shallowRef([]), ref(null)];
    async function load(after) {
      try {
        const page = await get(
          `${props.path}?${new URLSearchParams({ limit: PAGE, ...(after && { cursor: after }) })}`,
        );
        [items.value, cursor.value] = [[...(after ? items.value : []), ...page.items], page.next_cursor];
      } catch (error) {
        tell(error.message);
      }
    }
    Vue.watch(
      () => [isOpen.value, state.place.job, state.run?.result],
      () => isOpen.value && load(),
    );
    return () =>
      h("details", { id: props.path, onToggle: ({ target }) => (isOpen.value = target.open) }, [
        h("summary", props.title),
        h(
          "ul",
          { class: "stored" },
          items.value.map((item) =>
            h(
              "li",
              { key: item.id },
              props.row(item, () => load()),
            ),
          ),
        ),
        cursor.value && button("Older", () => load(cursor.value)),
      ]);
  },
};

const modelRow = ({ id, kind, variable_count, created_at }) => [
  button(titleOf(id) || kind.replace("_", " "), () => openModel(id, titleOf(id)), { class: "link" }),
  muted(`${counted(variable_count, "variable")} · ${when(created_at)}`),
];

const jobRow = (job, reload) => [
  button(`${job.operation}: ${titleOf(job.model_id) || job.id.slice(0, 8)}`, () => openJob(job), { class: "link" }),
  !job.finished_at && button("Stop", () => cancelJob(job.id).then(reload), { class: "link" }),
  muted(`${job.status} · ${job.seconds} s · ${when(job.created_at)}`),
];

export const Library = () =>
  card("On this server", [
    h(Stored, { path: "models", title: "Stored models", row: modelRow }),
    h(Stored, { path: "jobs", title: "Jobs", row: jobRow }),
    h("details", [h("summary", "How files are read"), h(ReaderFields)]),
  ]);

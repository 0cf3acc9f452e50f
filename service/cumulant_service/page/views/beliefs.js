// The model with its beliefs: as a graph, a map or a list.

import { EXAMPLES } from "../examples.js";
import { counted, roundedUp } from "../figures.js";
import { ask } from "../running.js";
import { isExact, isHuge, result, setPlace, state, variables } from "../state.js";
import { columns, Lattice } from "./lattice.js";
import { Network } from "./network.js";
import { button, muted } from "./parts.js";
import { ROVING, Variable } from "./variable.js";

const { computed, h, ref } = Vue;

const PAGE = 60; // variables of a list
const MOST_SUGGESTED = 6;
const WHOLE_AT_FIRST = 100; // variables, above which a network opens around one of them
const TITLES = { graph: "Graph", near: "Neighbours", map: "Map", list: "List" };

function views() {
  const { kind, variable_count, truncated } = state.model;
  if (kind !== "bayesian_network" || truncated || !variable_count) return columns.value ? ["map", "list"] : ["list"];
  return variable_count > WHOLE_AT_FIRST ? ["near", "graph", "list"] : ["graph", "list"];
}

function quality() {
  if (!result.value) return h("span", { id: "quality" });
  const error = result.value.diagnostics.errors?.beliefs;
  const text = !result.value.beliefs
    ? "This job did not ask for beliefs: press Run"
    : isExact.value
      ? "Exact"
      : error == null
        ? "Estimates, error unknown"
        : `Estimates, ± ${roundedUp(100 * error)} points`;
  return h("span", { id: "quality", class: ["badge", { exact: isExact.value }] }, text);
}

export const Beliefs = {
  setup() {
    const [search, listed] = [ref(""), ref(PAGE)];
    Vue.watch(
      () => state.model,
      () => ([search.value, listed.value] = ["", PAGE]),
    );
    const found = computed(() => {
      const wanted = search.value.trim().toLowerCase();
      const names = [...variables.value.keys()].filter((name) => name.toLowerCase().includes(wanted));
      return wanted ? names.sort((a, b) => (b.toLowerCase() === wanted) - (a.toLowerCase() === wanted)) : names;
    });

    function notFound() {
      const name = search.value.trim();
      if (isHuge.value && name && !variables.value.has(name)) {
        const askFor = button(
          `Ask for ${name}`,
          () => ask({ asked: [...state.place.asked.filter((each) => variables.value.has(each)), name] }),
          { class: "link" },
        );
        return muted([`Only ${variables.value.size.toLocaleString("en")} variables of this model are here. `, askFor]);
      }
      const isWhole = variables.value.size === state.model.variable_count;
      return (
        !found.value.length &&
        name &&
        muted(isWhole ? "No variable has that name." : "The other names come with the answer.")
      );
    }
    function lookAt(focus) {
      search.value = "";
      setPlace({ focus });
    }
    const suggestions = () =>
      h("div", { class: "suggestions" }, [
        notFound(),
        ...found.value.slice(0, MOST_SUGGESTED).map((name) => button(name, () => lookAt(name))),
      ]);
    const list = () => [
      notFound(),
      h(
        "div",
        { id: "bars", class: "variables", ...ROVING },
        found.value.slice(0, listed.value).map((name) => h(Variable, { key: name, name })),
      ),
      found.value.length > listed.value &&
        button(`Show more of the ${found.value.length.toLocaleString("en")}`, () => (listed.value += 4 * PAGE)),
    ];
    const drawings = {
      list,
      graph: () => [h(Network, { isWhole: true })],
      near: () => [h(Network, { isWhole: false })],
      map: () => [
        h(Lattice, { key: state.model.id }),
        variables.value.has(state.place.focus) &&
          h("div", { class: "variables", ...ROVING }, h(Variable, { name: state.place.focus })),
      ],
    };

    return () => {
      const { model, place, reading } = state;
      if (!model) return null;
      const view = views().includes(place.view) ? place.view : views()[0];
      const about = EXAMPLES.find(({ title }) => title === place.title)?.about ?? "";
      const onKeydown = ({ key }) => key === "Enter" && view !== "list" && found.value.length && lookAt(found.value[0]);
      return h("section", { class: "card beliefs", "aria-label": "Beliefs", inert: reading ? "" : undefined }, [
        muted(`${counted(model.variable_count, "variable")}, ${counted(model.factor_count, "factor")}. ${about}`, {
          id: "summary",
        }),
        h("div", { class: "tools" }, [
          h(
            "div",
            { class: "tabs" },
            views().map((each) =>
              button(TITLES[each], () => setPlace({ view: each }), { "aria-pressed": each === view }),
            ),
          ),
          quality(),
          h("div", { class: "search" }, [
            h("input", {
              id: "filter",
              type: "search",
              placeholder: "Find a variable",
              "aria-label": "Find a variable",
              value: search.value,
              onInput: ({ target }) => (search.value = target.value),
              onKeydown,
            }),
            view !== "list" && search.value.trim() && suggestions(),
          ]),
        ]),
        ...drawings[view](),
      ]);
    };
  },
};

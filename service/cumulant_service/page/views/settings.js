// The method and the budget. They take effect at the next run.

import { ask, runAgain } from "../running.js";
import { compare } from "../side_questions.js";
import { setPlace, state } from "../state.js";
import { button, card, field, muted, select } from "./parts.js";

const { h } = Vue;

// The field owns its text while it is typed in, which a redraw must not undo.
const Amount = {
  props: ["name"],
  setup(props) {
    const input = Vue.ref(null);
    Vue.watchPostEffect(
      () => input.value.valueAsNumber === state.place[props.name] || (input.value.value = state.place[props.name]),
    );
    const onInput = ({ target }) => target.valueAsNumber > 0 && setPlace({ [props.name]: target.valueAsNumber });
    const onBlur = ({ target }) => (target.value = state.place[props.name]);
    const onKeydown = ({ key }) => key === "Enter" && state.model && runAgain();
    return () =>
      h("input", { ref: input, id: props.name, type: "number", min: 0, step: "any", onInput, onBlur, onKeydown });
  },
};

function isOutdated() {
  const [{ method, seconds, memory }, sent] = [state.place, state.run?.request];
  return (
    Boolean(sent?.budget?.memory_mb) &&
    (sent.method?.name !== method || sent.budget.seconds !== seconds || sent.budget.memory_mb !== memory)
  );
}

export function Settings() {
  const [{ method, bounds, more }, { methods }] = [state.place, state.choices];
  const isIdle = !state.model || Boolean(state.reading);
  return card("Settings", [
    h("div", { class: "triple" }, [
      field(
        "Method",
        select(Object.keys(methods), method, (name) => setPlace({ method: name }), { id: "method" }),
      ),
      field("Seconds", h(Amount, { name: "seconds" })),
      field("Memory, MB", h(Amount, { name: "memory" })),
    ]),
    muted(isOutdated() ? "The answer shown is for other settings. Press Run." : methods[method]?.replaceAll("`", "")),
    Object.keys(more).length > 0 &&
      muted([
        `This question also has ${Object.keys(more).join(" and ")}. `,
        button("Remove", () => ask({ more: {} }), { class: "link" }),
      ]),
    h("div", { class: "row" }, [
      h("label", [
        h("input", {
          type: "checkbox",
          checked: bounds,
          disabled: isIdle,
          onChange: ({ target }) => ask({ bounds: target.checked }),
        }),
        " Proved bounds on beliefs",
      ]),
      button("Compare methods", compare, { disabled: isIdle }),
    ]),
  ]);
}

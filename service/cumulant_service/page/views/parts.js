// Pieces that several views share. All is built from nodes and text, never from markup, so a name stays a name.

const { h, ref } = Vue;

export const card = (title, children, properties) =>
  h("section", { class: "card", "aria-label": title, ...properties }, [h("h2", title), ...children]);
export const button = (label, onClick, properties) => h("button", { type: "button", onClick, ...properties }, label);
export const field = (label, control) => h("label", { class: "field" }, [label, control]);
export const muted = (text, properties) => h("p", { class: "muted", ...properties }, text);

// A side question that has no result yet, or that failed.
export const awaited = (outcome, text) =>
  muted(
    outcome?.problem ? [`${outcome.problem.message} `, button("Try again", outcome.retry, { class: "link" })] : text,
  );

export function select(options, value, onChoice, properties) {
  const choices = options
    .map((option) => [option].flat())
    .map(([key, label = key]) => h("option", { key, value: key }, label));
  return h("select", { ...properties, value, onChange: ({ target }) => onChoice(target.value) }, choices);
}

// A window that scrolls over content of `width` × `height`. Zoom 1 fits it, if that is not below `least`.
export const Viewport = {
  props: ["width", "height", "least", "most", "centre"],
  setup(props, { slots }) {
    const [zoom, frame, size] = [ref(1), ref(null), ref([0, 0])];
    const whole = () => Math.min(size.value[0] / props.width, size.value[1] / props.height, props.most);
    const scale = () => Math.max(whole(), props.least) * zoom.value;
    const watcher = new ResizeObserver(
      () => (size.value = [frame.value.offsetWidth - 2, frame.value.offsetHeight - 2]),
    );
    Vue.onMounted(() => watcher.observe(frame.value));
    Vue.onBeforeUnmount(() => watcher.disconnect());

    async function lookAt([x, y]) {
      await Vue.nextTick();
      frame.value?.scrollTo(x * scale() - size.value[0] / 2, y * scale() - size.value[1] / 2);
    }
    function zoomBy(factor) {
      const middle = [frame.value.scrollLeft + size.value[0] / 2, frame.value.scrollTop + size.value[1] / 2].map(
        (at) => at / scale(),
      );
      zoom.value *= Math.min(Math.max(scale() * factor, whole()), 4 * props.most) / scale();
      lookAt(middle);
    }
    Vue.watch(
      () => `${props.centre} ${size.value}`,
      () => props.centre && lookAt(props.centre),
    );

    function onWheel(event) {
      if (!event.ctrlKey) return;
      event.preventDefault();
      zoomBy(event.deltaY < 0 ? 1.15 : 1 / 1.15);
    }
    return () =>
      h("div", { class: "viewport" }, [
        h("div", { class: "frame", ref: frame, tabindex: -1, onWheel }, [
          h(
            "div",
            { class: "sheet", style: { width: `${props.width * scale()}px`, height: `${props.height * scale()}px` } },
            slots.default(scale()),
          ),
        ]),
        h("div", { class: "zoom" }, [
          button("+", () => zoomBy(1.6), { "aria-label": "Zoom in" }),
          button("−", () => zoomBy(1 / 1.6), { "aria-label": "Zoom out" }),
          button("Fit", () => zoomBy(0)),
        ]),
      ]);
  },
};

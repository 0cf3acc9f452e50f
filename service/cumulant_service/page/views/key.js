// Asks for a key when the server wants one. The requests that were refused wait for it.

import { offerKey } from "../api.js";
import { state } from "../state.js";
import { button, field, muted } from "./parts.js";

const { h, ref } = Vue;

export const KeyDialog = {
  setup() {
    const [dialog, refusal] = [ref(null), ref("")];
    Vue.watch(
      () => state.keyWanted,
      (isWanted) => (isWanted ? dialog.value.showModal() : dialog.value.close()),
      { flush: "post" },
    );
    async function onSubmit(event) {
      event.preventDefault();
      const input = event.target.elements.key;
      try {
        refusal.value = (await offerKey(input.value))
          ? ""
          : "The server does not know that key. Check that it was copied whole.";
      } catch {
        refusal.value = "The server cannot be reached.";
      }
      input.select();
    }
    return () => [
      state.keyWanted &&
        h("div", { class: "notice" }, [
          h("p", "This server needs a key."),
          button("Enter a key", () => dialog.value.showModal(), { class: "primary" }),
        ]),
      h(
        "dialog",
        { ref: dialog, "aria-label": "Key" },
        h("form", { onSubmit }, [
          h("h2", "This server needs a key"),
          muted(
            "Use one from CUMULANT_API_KEYS, or the one printed when the server started. It is kept in this tab only.",
          ),
          field("Key", h("input", { id: "key", name: "key", type: "password", autocomplete: "off", required: true })),
          refusal.value && h("p", { id: "refusal", class: "warnings", role: "alert" }, refusal.value),
          h("button", { class: "primary" }, "Continue"),
        ]),
      ),
    ];
  },
};

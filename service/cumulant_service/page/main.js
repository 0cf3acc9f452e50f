// The page is a function of one state (state.js), whose core is the address (place.js).

import { choices } from "./api.js";
import { openFiles } from "./opening.js";
import { arrive } from "./running.js";
import { state } from "./state.js";
import { Beliefs } from "./views/beliefs.js";
import { Bracket } from "./views/bracket.js";
import { Comparison } from "./views/comparison.js";
import { Effects } from "./views/effects.js";
import { KeyDialog } from "./views/key.js";
import { Library, ModelChoice } from "./views/models.js";
import { Settings } from "./views/settings.js";
import { Notice, StatusBar } from "./views/status.js";
import { TakeAway } from "./views/take_away.js";

const { createApp, h } = Vue;

// What changes in height stands beside or below the beliefs, so that nothing moves under the pointer.
const Page = () => [
  h("header", [
    h("h1", [h("img", { src: "page/icon.svg", alt: "", width: 26, height: 26 }), "Cumulant"]),
    h(ModelChoice),
    h("a", { href: "docs" }, "API"),
  ]),
  h(StatusBar),
  h("div", { class: ["layout", { dragging: state.isDragging }] }, [
    h("main", [h(Beliefs), h(Comparison)]),
    h("aside", [h(Settings), h(Bracket), h(Effects), h(TakeAway), h(Library)]),
  ]),
  h(Notice),
  h(KeyDialog),
];

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    state.isDragging = name === "dragover";
    if (name === "drop") openFiles([...event.dataTransfer.files]);
  });
}
addEventListener("popstate", arrive);
createApp(Page).mount("#page");
choices().then((found) => (state.choices = found));
arrive();

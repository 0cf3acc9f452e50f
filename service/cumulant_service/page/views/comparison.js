// The methods side by side, on the page's model and evidence.

import { asCurl } from "../api.js";
import { figure } from "../figures.js";
import { copy } from "../files.js";
import { closeComparison } from "../side_questions.js";
import { isSame, result, state, subject } from "../state.js";
import { button, card } from "./parts.js";

const { h } = Vue;

const SIDES = { lower: Math.floor, upper: Math.ceil, estimate: Math.round };
const GIVES = {
  mean_field: ["lower"],
  trw: ["upper"],
  mini_bucket: ["upper"],
  bethe: ["estimate"],
  kikuchi: ["estimate"],
  monte_carlo: ["estimate"],
};

function remark({ request, job, result: answer, problem }, proved) {
  if (!answer) return problem?.message ?? (job ? "Running…" : "Waiting");
  const { log_z, diagnostics } = answer;
  const gives = GIVES[request.method.name];
  if ((gives ?? ["lower", "upper"]).some((side) => log_z[side] === null))
    return diagnostics.warnings[0] ?? "Its time ended before it had a value. Give it more seconds.";
  const slack = (log_z.error ?? 0) + 1e-9 * (1 + Math.abs(log_z.estimate));
  if (log_z.estimate !== null && log_z.estimate < proved.lower - slack) return h("b", "⚠ Below the proved bracket");
  if (log_z.estimate !== null && log_z.estimate > proved.upper + slack) return h("b", "⚠ Above the proved bracket");
  if (log_z.exact) return "Exact";
  return (
    { lower: "Gives a lower bound", upper: "Gives an upper bound", estimate: "Gives an estimate" }[gives?.[0]] ?? ""
  );
}

export const Comparison = {
  setup() {
    const isCurrent = () => Boolean(state.comparison) && isSame(state.comparison.subject, subject());
    Vue.watch(
      () => [state.comparison, isCurrent()],
      ([comparison, isShown], [earlier]) => {
        if (comparison && !isShown) closeComparison();
        else if (comparison !== earlier) document.getElementById("comparison")?.scrollIntoView({ block: "nearest" });
      },
      { flush: "post" },
    );
    return () => {
      if (!isCurrent()) return null;
      const { rows } = state.comparison;
      const brackets = [result.value, ...rows.map((row) => row.result)].filter(Boolean).map(({ log_z }) => log_z);
      const proved = {
        lower: Math.max(...brackets.map(({ lower }) => lower ?? -Infinity)),
        upper: Math.min(...brackets.map(({ upper }) => upper ?? Infinity)),
      };
      const line = (row) =>
        h("tr", [
          h("th", { scope: "row" }, row.request.method.name),
          ...Object.entries(SIDES).map(([side, round]) =>
            h("td", row.result?.log_z[side] == null ? "" : figure(row.result.log_z[side], round)),
          ),
          h("td", row.result?.diagnostics.seconds.toFixed(3) ?? ""),
          h("td", { class: "remark" }, remark(row, proved)),
          h(
            "td",
            button("curl", ({ target }) => copy(asCurl(row.request), target), { title: "Copy as curl" }),
          ),
        ]);
      return card(
        "Methods side by side",
        [
          h(
            "div",
            { class: "scroll" },
            h("table", [
              h(
                "thead",
                h(
                  "tr",
                  ["Method", "Lower", "Upper", "Estimate", "Seconds", "Remark", "Request"].map((title) =>
                    h("th", title),
                  ),
                ),
              ),
              h("tbody", { id: "methods" }, rows.map(line)),
            ]),
          ),
          button("Close", closeComparison, { class: "link" }),
        ],
        { id: "comparison" },
      );
    };
  },
};

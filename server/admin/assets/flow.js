// What a flow's card has beyond any record's: its steps, and a way to have it resumed.

import { call } from "./api.js";
import { code, fill, h, problem, table, visible } from "./dom.js";

/** @typedef {import("./api.js").KeyRecord} KeyRecord */

/** @param {KeyRecord} record */
export function isIdleFlow(record) {
  return !!record.flow && !record.finished_at && (record.state === "IN_DOUBT" || !!record.resume_at);
}

/** @param {KeyRecord} record */
export function stepsOf(record) {
  const running = record.state === "PROCESSING" && !record.resume_at;
  /** @type {Record<string, [tone: string, word: string]>} */
  const states = { done: ["good", "done"], declined: ["bad", "declined"], not_run: ["", "not run"], begun: running ? ["busy", "running"] : ["warn", "in doubt"] };
  return h("section", { className: "steps" },
    h("h3", {}, record.steps_lost ? "Steps at its last doubt; later ones may have run" : "Steps"),
    table(["Step", "State", "Key at the provider", "Note"], (record.steps ?? []).map((step) => {
      const [tone, word] = states[step.state] ?? ["", step.state];
      return [visible(step.name), h("span", { className: `badge ${tone}` }, word), code(step.step_id), visible(step.reason ?? "")];
    })));
}

/**
 * @param {KeyRecord} record
 * @param {() => void} resumed
 */
export function resumeButton(record, resumed) {
  const errors = h("div", {});
  const onclick = () => call(`records/${record.id}/resume`, {}).then(resumed, (error) => fill(errors, problem(error)));
  return h("section", { className: "settle resume" },
    h("h3", {}, "Resume it"),
    h("p", { className: "muted" }, "Do this once whatever stopped it has been put right. No step that has run, or that is in doubt, runs again."),
    errors, h("button", { onclick }, "Resume now"));
}

// One payment's card: whether it ran, what happened to it, and what an operator can do.

import { code, facts, h, moment, problem, visible } from "./dom.js";
import { isIdleFlow, resumeButton, stepsOf } from "./flow.js";
import { labelsOf } from "./labels.js";
import { storedResponse } from "./response.js";
import { settleForm } from "./settle.js";
import { timelineOf } from "./timeline.js";

/** @typedef {import("./api.js").KeyRecord} KeyRecord */

/** @param {KeyRecord} record */
function hasConflict(record) {
  return record.timeline.some((m) => m.kind === "conflict");
}

/**
 * @param {KeyRecord} record
 * @returns {[tone: string, sentence: string]}
 */
export function headline(record) {
  const status = record.status ? ` (${record.status})` : "";
  if (hasConflict(record)) return ["bad", "It may have run twice"];
  if (record.stuck_at && record.state === "IN_DOUBT") return ["warn", `It is stuck at the step "${visible(record.stuck_at)}"`];
  if (isIdleFlow(record)) return record.resume_at ? ["busy", "It is unfinished, and will be resumed"] : ["warn", "It is unfinished, and has stopped"];
  switch (record.state) {
    case "COMPLETED": return ["good", `It ran and succeeded${status}`];
    case "FAILED": return ["bad", `It ran and was rejected${status}`];
    case "PROCESSING": return ["busy", "It is running now"];
    case "IN_DOUBT": return ["warn", record.finished_at ? "It may have run, and was never settled" : "It may have run: the outcome is unknown"];
    case "CANCELLED": return ["", "It was cancelled, and can never run"];
    case "FREE": return ["", "It had no effect, and a retry will run"];
  }
}

/**
 * @param {KeyRecord} record
 * @param {import("./api.js").Visit} visit
 */
export function card(record, visit) {
  const [tone, sentence] = headline(record);
  const operator = visit.user.role === "operator";
  const open = record.state === "IN_DOUBT" && !record.finished_at || isIdleFlow(record);
  return h("article", { className: `panel record ${tone}` },
    h("h2", {}, `${sentence} `, h("span", { className: `badge ${tone}` }, record.state)),
    hasConflict(record) && problem("An attempt gave an answer that contradicts this record. Check with the provider."),
    record.erased && h("p", { className: "notice" }, "Its key, labels, response and reasons were erased.", record.state !== "FREE" && " A retry still does not run."),
    facts([
      ["Labels", labelsOf(record)],
      ["Key", record.key ? code(record.key) : record.erased ? "erased" : !open ? "not kept past the retention" : "not known"],
      ["Endpoint", record.endpoint && code(record.endpoint)],
      ["Tenant", record.tenant && code(record.tenant)],
      ["Flow", record.flow && code(record.flow)],
      [record.flow ? "Why it stopped" : "Why doubted", open && visible(record.cause ?? "")],
      ["Resumes", record.resume_at && moment(record.resume_at)],
      ["Waiting for", visible(record.waiting_for ?? "")],
      ["Until", record.waiting_until && moment(record.waiting_until)],
      ["Reconciler", open && record.reconciler],
      ["Its last word", visible(record.pending_reason ?? "")],
      ["Response", visible(record.response_missing ?? "")],
      ["Record id", code(record.id)],
      ["Fence", record.state !== "FREE" && record.state !== "CANCELLED" && code(record.fence)],
    ]),
    timelineOf(record, operator),
    record.steps && stepsOf(record),
    operator && record.has_response &&
      storedResponse(record.state === "IN_DOUBT" ? "The response that raised the doubt (its first 2 KiB)" : "The stored response", `records/${record.id}/response`),
    operator && isIdleFlow(record) && !record.steps_lost && resumeButton(record, visit.reload),
    open && (operator ? settleForm(record, visit.reload) : h("p", { className: "muted" }, "Settling it needs an operator's token.")));
}

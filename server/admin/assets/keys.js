// Finds a key, and says whether it ran.

import { call } from "./api.js";
import { code, count, facts, fill, h, linkTo, moment, problem, table, visible } from "./dom.js";
import { isIdleFlow, resumeButton, stepsOf } from "./flow.js";
import { settleForm } from "./settle.js";

/** @typedef {import("./api.js").KeyRecord} KeyRecord */

/** @type {Record<string, string>} */
const verdictNames = {
  executed: "It ran",
  no_effect: "No effect: key freed",
  rerun: "Run again by a retry",
  late: "Its own result came late",
  conflict: "Conflict: may have run twice",
  closed: "Closed unsettled",
  step_executed: "A step ran",
  step_no_effect: "A step had no effect",
  step_late: "A step's own result came late",
};

/**
 * @param {HTMLElement} page
 * @param {import("./api.js").Visit} visit
 */
export async function keysPage(page, visit) {
  const q = visit.params.get("q") ?? "";
  const input = h("input", { type: "search", name: "q", value: q, required: true, spellcheck: false, autocapitalize: "off", placeholder: "Idempotency key or record id" });
  input.setAttribute("aria-label", input.placeholder);
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const wanted = input.value.trim();
    if (wanted === q) visit.reload();
    else location.hash = linkTo("keys", { q: wanted });
  };
  const results = h("div", {}, h("p", { className: "muted" }, q ? "Searching…" : "Enter the whole key as the caller sent it. Letter case counts."));
  fill(page, h("h1", {}, "Find a key"), h("form", { className: "search", onsubmit }, input, h("button", { className: "primary" }, "Find")), results);
  if (!q) return input.focus();

  try {
    /** @type {{records: KeyRecord[], total: number}} */
    const { records, total } = await call(`keys?${new URLSearchParams({ q })}`);
    fill(results,
      total === 0 && h("p", { className: "notice" }, "No record of ", code(q),
        ". No request with this key ran through idem, or every attempt had no effect. A store with no archive also forgets keys after the retention."),
      total > 1 && h("p", { className: "muted" }, `${count(total)} records have this key, for different tenants or endpoints${total > records.length ? `; these are the newest ${records.length}` : ""}.`),
      ...records.map((record) => card(record, visit)));
  } catch (error) {
    fill(results, problem(error));
  }
}

/**
 * @param {KeyRecord} record
 * @returns {[tone: string, sentence: string]}
 */
function headline(record) {
  const status = record.status ? ` (${record.status})` : "";
  if (record.stuck_at && record.state === "IN_DOUBT") return ["warn", `It is stuck at the step "${visible(record.stuck_at)}"`];
  if (isIdleFlow(record)) return record.resume_at ? ["busy", "It is unfinished, and will be resumed"] : ["warn", "It is unfinished, and has stopped"];
  switch (record.state) {
    case "COMPLETED": return ["good", `It ran and succeeded${status}`];
    case "FAILED": return ["bad", `It ran and was rejected${status}`];
    case "PROCESSING": return ["busy", "It is running now"];
    case "IN_DOUBT": return ["warn", record.finished_at ? "It may have run, and was never settled" : "It may have run: the outcome is unknown"];
    default: return ["", "It had no effect, and a retry will run"];
  }
}

/**
 * @param {KeyRecord} record
 * @param {import("./api.js").Visit} visit
 */
function card(record, visit) {
  const [tone, sentence] = headline(record);
  const operator = visit.user.role === "operator";
  const open = record.state === "IN_DOUBT" && !record.finished_at || isIdleFlow(record);
  return h("article", { className: `panel record ${tone}` },
    h("h2", {}, `${sentence} `, h("span", { className: `badge ${tone}` }, record.state)),
    record.verdicts?.some((entry) => entry.kind === "conflict") && problem("Two attempts had this key, so it may have run twice. Check with the provider."),
    facts([
      ["Key", record.key ? code(record.key) : "not kept past the retention"],
      ["Endpoint", record.endpoint && code(record.endpoint)],
      ["Tenant", record.tenant && code(record.tenant)],
      ["Started", record.started_at && moment(record.started_at)],
      ["Doubted", record.doubted_at && moment(record.doubted_at)],
      ["Flow", record.flow && code(record.flow)],
      [record.flow ? "Why it stopped" : "Why doubted", visible(record.cause ?? "")],
      ["Resumes", record.resume_at && moment(record.resume_at)],
      ["Waiting for", visible(record.waiting_for ?? "")],
      ["Until", record.waiting_until && moment(record.waiting_until)],
      ["Reconciler", open && record.reconciler],
      ["Its last word", visible(record.pending_reason ?? "")],
      ["Finished", record.finished_at && moment(record.finished_at)],
      ["Response", visible(record.response_missing ?? "")],
      ["Record id", code(record.id)],
      ["Fence", record.state !== "FREE" && record.fence],
    ]),
    record.steps && stepsOf(record),
    record.verdicts && h("h3", {}, "Verdicts"),
    record.verdicts && table(["When", "Verdict", "By", "Reason", "Fence"],
      record.verdicts.map((entry) => [moment(entry.at), verdictNames[entry.kind] ?? entry.kind, visible(entry.by), visible(entry.reason), entry.fence])),
    operator && record.has_response && storedResponse(record),
    operator && isIdleFlow(record) && !record.steps_lost && resumeButton(record, visit.reload),
    open && (operator ? settleForm(record, visit.reload) : h("p", { className: "muted" }, "Settling it needs an operator's token.")));
}

/**
 * Fetches the response only on request, since each view is logged.
 * @param {KeyRecord} record
 */
function storedResponse(record) {
  const content = h("div", {});
  const ontoggle = async () => {
    if (content.hasChildNodes()) return;
    try {
      /** @type {{status: number, headers: Record<string, string[]>, body?: string, body_base64?: string}} */
      const response = await call(`records/${record.id}/response`);
      const head = Object.entries(response.headers).flatMap(([name, values]) => (values ?? []).map((value) => `${name}: ${value}`));
      const body = response.body_base64 ? ["(not text; in base64)", response.body_base64] : (response.body ?? "").split(/\r?\n/);
      fill(content, h("pre", {}, [`Status ${response.status}`, ...head, "", ...body].map((line) => visible(line.replaceAll("\t", "  "))).join("\n")));
    } catch (error) {
      fill(content, problem(error));
    }
  };
  return h("details", { className: "response", ontoggle },
    h("summary", {}, record.state === "IN_DOUBT" ? "The response that raised the doubt (its first 2 KiB)" : "The stored response"), content);
}

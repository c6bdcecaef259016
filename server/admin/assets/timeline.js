// Tells what happened to a payment, in order.

import { h, moment, visible } from "./dom.js";
import { storedResponse } from "./response.js";

/** @typedef {import("./api.js").Moment} Moment */

/**
 * @param {Moment} m
 * @returns {[tone: string, title: string]}
 */
function describe(m) {
  const status = m.status ? ` (${m.status})` : "";
  const outcome = (m.status ?? 0) >= 400 ? "bad" : "good";
  const step = `Step "${visible(m.step ?? "")}"`;
  switch (m.kind) {
    case "claimed": return ["busy", "An attempt began"];
    case "resumed": return ["busy", "The flow was resumed"];
    case "doubted": return ["warn", "Its outcome became unknown"];
    case "finished": return [outcome, `It finished${status}`];
    case "cancelled": return ["", "The caller cancelled the key before its payment arrived"];
    case "step_begun": return ["busy", `${step} began`];
    case "step_ended": return m.state === "done" ? ["good", `${step} was done`] : m.state === "declined" ? ["bad", `${step} was declined`] : ["", `${step} did not run`];
    case "executed": return [outcome, `Verdict: it ran${status}`];
    case "no_effect": return ["", "Verdict: no effect, so the key was freed"];
    case "closed": return ["warn", "Closed unsettled"];
    case "rerun": return ["busy", "A retry ran it again"];
    case "late": return [m.status ? outcome : "", `Its own result came late${status}`];
    case "conflict": return ["bad", `Conflict${status}: it may have run twice`];
    case "step_executed": return ["good", "Verdict: a step ran"];
    case "step_no_effect": return ["", "Verdict: a step had no effect"];
    case "step_late": return ["", "A step's own result came late"];
    case "erased": return ["", "Its details were erased"];
    default: return ["", m.kind];
  }
}

/**
 * Anyone can type any name, so the authenticated one comes first.
 * @param {Moment} m
 */
function author({ by, authenticated }) {
  /** @param {string} name */
  const named = (name) => h("b", {}, h("bdi", {}, visible(name)));
  if (!authenticated) return by ? ["By ", named(by)] : [];
  return ["By ", named(authenticated), " (authenticated)", ...by && by !== authenticated ? [", who gave the name ", named(by)] : []];
}

/**
 * @param {import("./api.js").KeyRecord} record
 * @param {boolean} operator
 */
export function timelineOf(record, operator) {
  const fences = [...new Set(record.timeline.map((m) => m.fence).filter(Boolean))];
  return h("section", {}, h("h3", {}, "Timeline"), h("ol", { className: "timeline" }, ...record.timeline.map((m) => {
    const [tone, title] = describe(m);
    return h("li", { className: tone }, moment(m.at), h("div", {},
      h("strong", {}, title), " ",
      fences.length > 1 && m.fence && !record.flow && h("small", { className: "muted nowrap", title: `Fence ${m.fence}` }, `attempt ${fences.indexOf(m.fence) + 1}`),
      h("div", {}, ...author(m), !!m.reason && !!(m.by || m.authenticated) && ": ", h("bdi", {}, visible(m.reason ?? ""))),
      operator && m.has_response && storedResponse("The answer that came too late", `records/${record.id}/response?conflict=${m.fence}`)));
  })));
}

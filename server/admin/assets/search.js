// Finds payments by key, id or label.

import { call } from "./api.js";
import { code, count, duration, fill, h, linkTo, moment, panel, problem, table } from "./dom.js";
import { labelsOf } from "./labels.js";
import { card, headline } from "./record.js";

/**
 * @typedef {import("./api.js").KeyRecord} KeyRecord
 * @typedef {{records: KeyRecord[], more: boolean, labels: string[], receipts: boolean, label_seconds: number}} Result
 */

/** More records than this are shown as a list. */
const maxCards = 3;

/**
 * @param {HTMLElement} page
 * @param {import("./api.js").Visit} visit
 */
export async function searchPage(page, visit) {
  const q = visit.params.get("q") ?? "";
  const input = h("input", { type: "search", name: "q", value: q, required: true, spellcheck: false, autocapitalize: "off", placeholder: "Label, key or record id" });
  input.setAttribute("aria-label", input.placeholder);
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const wanted = input.value.trim();
    if (wanted === q) visit.reload();
    else location.hash = linkTo("keys", { q: wanted });
  };
  const results = h("div", {}, q
    ? h("p", { className: "muted" }, "Searching…")
    : h("p", { className: "muted" }, "Enter a label, such as ", code("order=1042"), " or just ", code("1042"), ", an idempotency key, or a record's id. It has to be whole, and letter case counts."));
  fill(page, h("h1", {}, "Find a payment"), h("form", { className: "search", onsubmit }, input, h("button", { className: "primary" }, "Find")), results);
  if (!q) return input.focus();

  try {
    /** @type {Result} */
    const result = await call(`keys?${new URLSearchParams({ q })}`);
    const { records, more } = result;
    fill(results,
      more && h("p", { className: "notice warn" }, `There are more than these ${count(records.length)} records. `, code("idem keys list"), " gives them all."),
      records.length === 0 && nothingFound(q, result),
      records.length > 1 && !more && h("p", { className: "muted" }, `${count(records.length)} records, the newest first. Each is a payment of its own.`),
      ...records.length > maxCards ? [list(records)] : records.map((record) => card(record, visit)));
  } catch (error) {
    fill(results, problem(error));
  }
}

/** @param {KeyRecord[]} records */
function list(records) {
  return h("section", { className: "panel" }, table(["Outcome", "Labels", "Key", "Started", "Endpoint", "Tenant"], records.map((record) => {
    const [tone, sentence] = headline(record);
    return [h("a", { className: `outcome ${tone}`, href: linkTo("keys", { q: record.id }) }, sentence), labelsOf(record), record.key && code(record.key),
      record.started_at && moment(record.started_at), record.endpoint && code(record.endpoint), record.tenant && code(record.tenant)];
  })));
}

/**
 * Support must not take "no record" for "not charged".
 * @param {string} q
 * @param {Result} result
 */
function nothingFound(q, { labels, receipts, label_seconds }) {
  const kept = label_seconds ? duration(label_seconds) : "the retention";
  const tried = labels.flatMap((label, i) => [i ? ", " : `, and as the label${labels.length > 1 ? "s" : ""} `, code(label)]);
  return panel("Nothing found",
    h("p", {}, "No record of ", code(q), ". It was tried as a key or an id", ...tried, "."),
    h("p", { className: "notice warn" }, h("b", {}, "That does not prove that nothing was charged.")),
    h("p", {}, "This search could not have found:"),
    h("ul", {}, ...[
      receipts
        ? `by its label, a payment that finished more than ${kept} ago. Its key or id still finds it.`
        : `a payment that finished more than ${kept} ago. This store has no archive, and forgets it.`,
      "by its label, a payment that was erased, or a key that was cancelled before it arrived. Its key or id still finds it.",
      "a payment that got no such label, such as one from before its route had labels, or one whose label comes with an answer that never came.",
      "a label under another name. Write it as NAME=VALUE.",
      "part of a key or a value, or one in another letter case.",
      "a request that had no effect, or that was refused before it ran. It leaves no record.",
      "a payment that did not go through this store, or that came with no key.",
    ].map((text) => h("li", {}, text))));
}

// One verdict on several dead letters: a form, a dry run of each, a confirmation, and each one's result.

import { Refusal, call } from "./api.js";
import { code, count, facts, fill, h, labelled, linkTo, table, visible } from "./dom.js";
import { labelsOf } from "./labels.js";
import { choose, noEffect, signature, unknown } from "./settle.js";

/**
 * @typedef {import("./api.js").KeyRecord} KeyRecord
 * @typedef {import("./settle.js").Choice} Choice
 * @typedef {{record: KeyRecord, cell: HTMLElement, passed: boolean}} Row
 */

/** This stays well under the server's limit on calls at once, which others share. */
const atOnce = 4;

/**
 * It takes no body, which would show one customer's answer to the others.
 * @type {Choice}
 */
const ran = {
  value: "executed", verdict: { outcome: "executed" }, title: "They ran.", meaning: "Every retry gets the status that you enter, with no body.",
  question: "Record that these requests ran?", consequence: "Every retry will get this status and an empty body. This can't be changed.", action: "Store this status",
};

/** @type {Choice[]} */
const choices = [ran, {
  ...noEffect, title: "They had no effect.", meaning: "Their keys are freed, and the next retries run.", question: "Let these requests run again?",
  consequence: "If one of them did take effect, its next retry repeats it, and that customer may be charged twice.", action: "Free the keys",
}, {
  ...unknown, meaning: "They are closed, and their retries are refused for good.", question: "Give up on these requests?",
  consequence: "Every retry will be told that its outcome is unknown, and they take no verdict any more.", action: "Close them",
}];

/**
 * @param {KeyRecord[]} records as the page shows them, with their fences
 * @param {import("./api.js").Visit} visit
 */
export function settleSelection(records, visit) {
  const status = h("input", { name: "status", type: "number", min: "200", max: "599", required: true, placeholder: "201" });
  const answer = h("fieldset", { hidden: true, disabled: true }, h("div", { className: "pair" }, labelled("Status", status)));
  const { options, chosen } = choose(choices, answer);
  const { fields, signed } = signature();
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const { outcome } = chosen().verdict;
    review(dialog, records, chosen(), { outcome, close: outcome === "pending", ...signed(), ...outcome === "executed" && { status: Number(status.value) } }, visit);
  };
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { className: "wide", onclose: () => dialog.remove() }, h("form", { onsubmit },
    h("h2", {}, `Settle ${count(records.length)} dead letter${records.length === 1 ? "" : "s"}`),
    h("p", { className: "muted" }, "First look for each at the provider or in the ledger. To give one a body, open it."),
    ...options, answer, ...fields,
    h("div", { className: "actions" }, h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), h("button", { className: "primary" }, "Review…"))));
  return dialog;
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {KeyRecord[]} records
 * @param {Choice} choice
 * @param {Omit<import("./settle.js").Verdict, "fence">} verdict
 * @param {import("./api.js").Visit} visit
 */
async function review(dialog, records, { question, consequence, action }, verdict, visit) {
  /** @type {Row[]} */
  const rows = records.map((record) => ({ record, cell: h("span", {}), passed: false }));
  const title = h("h2", {}, question);
  const warning = h("p", {}, consequence);
  const progress = h("p", { className: "notice" }, "Checking each…");
  progress.setAttribute("role", "status");
  const leave = h("button", { onclick: () => dialog.close() }, "Cancel");
  const confirm = h("button", { className: "danger", disabled: true }, action);
  const results = () => table(["Result", "Labels", "Key", "Fence"], rows.map(({ record, cell }) =>
    [cell, labelsOf(record, true), h("a", { href: linkTo("keys", { q: record.id }) }, code(record.key ?? record.id)), h("code", { className: "nowrap" }, record.fence)]));
  const list = h("div", { className: "scroll" }, results());
  const raiseFailures = () => {
    rows.sort((a, b) => Number(a.passed) - Number(b.passed));
    fill(list, results());
  };
  fill(dialog, title, warning, facts([["Status", verdict.status ? String(verdict.status) : ""], ["Reason", visible(verdict.reason)]]),
    progress, list, h("div", { className: "actions" }, leave, confirm));
  leave.focus();

  // Closing the dialog, or leaving the page, sends no more.
  const stopped = () => !dialog.open || visit.left.aborted;
  const ready = await sendAll(rows, { ...verdict, dry_run: true }, stopped);
  raiseFailures();
  const left = rows.length - ready.length;
  fill(progress, `${count(ready.length)} of ${count(rows.length)} can be settled. `, left > 0 && "The others will be left as they are.");
  progress.classList.toggle("warn", left > 0);
  fill(confirm, `${action} (${count(ready.length)})`);
  confirm.disabled = ready.length === 0;
  confirm.onclick = async ({ detail: clicks }) => {
    if (clicks > 1) return; // It is the rest of a double click on "Review".
    confirm.disabled = true;
    let halted = false;
    fill(leave, "Stop");
    /** @param {Event} event */
    const halt = (event) => {
      event.preventDefault(); // The results so far stay in view.
      halted = true;
    };
    leave.onclick = halt;
    dialog.addEventListener("cancel", halt);
    dialog.addEventListener("close", visit.reload);
    fill(progress, "Settling…");
    const settled = await sendAll(ready, verdict, () => halted || stopped());
    raiseFailures();
    warning.remove();
    fill(title, "Results");
    fill(progress, `${count(settled.length)} of ${count(rows.length)} settled.`);
    progress.className = `notice ${settled.length === rows.length ? "good" : "warn"}`;
    fill(leave, "Done");
    leave.onclick = () => dialog.close();
    dialog.removeEventListener("cancel", halt);
    confirm.remove();
  };
}

/**
 * Sends each row's verdict under the fence that was shown, and returns the rows that passed.
 * @param {Row[]} rows
 * @param {Omit<import("./settle.js").Verdict, "fence"> & {dry_run?: boolean}} verdict
 * @param {() => boolean} stopped
 */
async function sendAll(rows, verdict, stopped) {
  /** @type {(row: Row, tone: string, word: string, why?: string) => void} */
  const show = (row, tone, word, why) => fill(row.cell, h("span", { className: `badge ${tone}` }, word), why && h("small", { className: "why" }, visible(why)));
  const queue = [...rows];
  const work = async () => {
    for (let row = queue.shift(); row; row = queue.shift()) {
      row.passed = false;
      if (stopped()) {
        show(row, "", "not sent");
        continue;
      }
      try {
        await call(`records/${row.record.id}/resolve`, { ...verdict, fence: row.record.fence });
        row.passed = true;
        show(row, verdict.dry_run ? "busy" : "good", verdict.dry_run ? "ready" : "settled");
      } catch (error) {
        const why = error instanceof Error ? error.message : String(error);
        if (error instanceof Refusal && error.status < 500) show(row, error.tooEarly ? "warn" : "bad", error.tooEarly ? "too early" : "refused", why);
        else if (verdict.dry_run) show(row, "bad", "not checked", why);
        else show(row, "warn", "unconfirmed", `Open it to see whether the verdict was stored. ${why}`);
      }
    }
  };
  await Promise.all(Array.from({ length: atOnce }, work));
  return rows.filter((row) => row.passed);
}

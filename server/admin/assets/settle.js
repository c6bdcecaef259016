// An operator's verdict on one dead letter: a form, a dry run, then a confirmation.

import { Refusal, call } from "./api.js";
import { code, facts, fill, h, labelled, problem, visible } from "./dom.js";

/** @typedef {{outcome: string, fence: string, reason: string, close?: boolean, status?: number, headers?: Record<string, string>, body?: string}} Verdict */

const previewLength = 300;

/**
 * @param {import("./api.js").KeyRecord} record
 * @param {() => void} settled
 */
export function settleForm(record, settled) {
  const status = h("input", { name: "status", type: "number", min: "200", max: "599", required: true, placeholder: "201" });
  const contentType = h("input", { name: "content_type", value: "application/json" });
  const body = h("textarea", { name: "body", rows: 3, spellcheck: false });
  const response = h("fieldset", { hidden: true, disabled: true },
    h("div", { className: "pair" }, labelled("Status", status), labelled("Content type", contentType)), labelled("Body", body));
  const reason = h("input", { name: "reason", required: true, autocomplete: "off", placeholder: "What you checked, and where" });
  const messages = h("div", {});

  let outcome = "";
  /** @type {(value: string, title: string, meaning: string) => HTMLElement} */
  const choice = (value, title, meaning) => {
    const onchange = () => {
      outcome = value;
      response.hidden = response.disabled = value !== "executed";
    };
    return h("label", { className: "choice" }, h("input", { type: "radio", name: "outcome", value, required: true, onchange }),
      h("span", {}, h("b", {}, title), ` ${meaning}`));
  };

  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    /** @type {Verdict} */
    const verdict = { outcome, fence: record.fence, reason: reason.value, close: outcome === "pending" };
    if (outcome === "executed") {
      verdict.status = Number(status.value);
      verdict.body = body.value;
      if (contentType.value && body.value) verdict.headers = { "Content-Type": contentType.value };
    }
    let tooEarly = "";
    try {
      await call(`records/${record.id}/resolve`, { ...verdict, dry_run: true });
    } catch (error) {
      if (!(error instanceof Refusal && error.tooEarly)) return fill(messages, problem(error));
      tooEarly = error.message;
    }
    const dialog = confirmation(record, verdict, tooEarly, settled);
    fill(messages, dialog);
    dialog.showModal();
  };
  return h("form", { className: "settle", onsubmit },
    h("h3", {}, "Settle it"),
    h("p", { className: "muted" }, "First look for the record id at the provider or in the ledger."),
    choice("executed", "It ran.", "Every retry gets the response that you enter."),
    choice("no_effect", "It had no effect.", "The key is freed, and the next retry runs."),
    choice("pending", "Nobody can tell.", "It is closed, and its retries are refused for good."),
    response, labelled("Reason", reason), messages,
    h("button", { className: "primary" }, "Review…"));
}

/**
 * @param {import("./api.js").KeyRecord} record
 * @param {Verdict} verdict
 * @param {string} tooEarly why the verdict needs force, if it does
 * @param {() => void} settled
 */
function confirmation(record, verdict, tooEarly, settled) {
  const [question, consequence, action] = {
    no_effect: ["Let this request run again?", "If it did take effect, the next retry repeats it, and the customer may be charged twice.", "Free the key"],
    pending: ["Give up on this request?", "Every retry will be told that its outcome is unknown, and it takes no verdict any more.", "Close it"],
  }[verdict.outcome] ??
    ["Record that this request ran?", `Every retry will get status ${verdict.status} and the body that you entered. This can't be changed.`, "Store this response"];
  const errors = h("div", {});
  const confirm = h("button", { type: "button", className: "danger", disabled: !!tooEarly }, action);
  /** @type {HTMLInputElement} */
  const force = h("input", { type: "checkbox", name: "force", onchange: () => (confirm.disabled = !force.checked) });
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { onclose: () => dialog.remove() },
    h("h2", {}, question),
    h("p", {}, consequence),
    facts([["Key", code(record.key ?? "")], ["Endpoint", code(record.endpoint ?? "")], ["Tenant", code(record.tenant ?? "")],
      ["Body", verdict.outcome === "executed" && (verdict.body ? code(verdict.body.slice(0, previewLength)) : "empty")], ["Reason", visible(verdict.reason)]]),
    tooEarly && h("div", { className: "notice warn" }, `It is ${tooEarly}.`,
      h("label", { className: "choice" }, force, h("span", {}, "I know that the attempt has stopped."))),
    errors,
    h("div", { className: "actions" }, h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"), confirm));
  confirm.onclick = async () => {
    confirm.disabled = true;
    try {
      await call(`records/${record.id}/resolve`, { ...verdict, force: force.checked });
      settled();
    } catch (error) {
      fill(errors, problem(error));
      confirm.disabled = false;
    }
  };
  return dialog;
}

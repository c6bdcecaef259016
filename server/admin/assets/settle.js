// An operator's verdict on one dead letter: a form, a dry run, then a confirmation.

import { Refusal, call } from "./api.js";
import { code, facts, fill, h, labelled, problem, visible } from "./dom.js";
import { labelsOf } from "./labels.js";

/** @typedef {{outcome: string, fence: string, reason: string, by: string, close?: boolean, step?: string, whole_flow?: boolean, status?: number, headers?: Record<string, string>, body?: string}} Verdict */

/**
 * One verdict that the form offers: its value, its words there, and those of its confirmation.
 * @typedef {{value: string, verdict: {outcome: string, step?: string, whole_flow?: boolean}, title: string, meaning: string, question: string, consequence: string, action: string}} Choice
 */

const previewLength = 300;

/** @type {Choice} */
const ran = {
  value: "executed", verdict: { outcome: "executed" }, title: "It ran.", meaning: "Every retry gets the response that you enter.",
  question: "Record that this request ran?", consequence: "Every retry will get the status and the body that you entered. This can't be changed.", action: "Store this response",
};
/** @type {Choice} */
export const noEffect = {
  value: "no_effect", verdict: { outcome: "no_effect" }, title: "It had no effect.", meaning: "The key is freed, and the next retry runs.",
  question: "Let this request run again?", consequence: "If it did take effect, the next retry repeats it, and the customer may be charged twice.", action: "Free the key",
};
/** @type {Choice} */
export const unknown = {
  value: "pending", verdict: { outcome: "pending" }, title: "Nobody can tell.", meaning: "It is closed, and its retries are refused for good.",
  question: "Give up on this request?", consequence: "Every retry will be told that its outcome is unknown, and it takes no verdict any more.", action: "Close it",
};

/**
 * @param {import("./api.js").KeyRecord} record
 * @returns {Choice[]}
 */
function choicesFor(record) {
  if (!record.flow) return [ran, noEffect, unknown];
  const step = record.stuck_at;
  const name = `"${visible(step ?? "")}"`;
  /** @type {(choice: Choice, title: string) => Choice} */
  const whole = (choice, title) => ({
    ...choice, title, verdict: { ...choice.verdict, whole_flow: true },
    consequence: choice === noEffect ? choice.consequence : `No further step will run. ${choice.consequence}`,
  });
  return [
    ...step ? [{
      value: "step_executed", verdict: { outcome: "executed", step }, title: `The step ${name} ran.`,
      meaning: "The flow goes on, with the body as the step's result. A status from 400 makes it a decline.",
      question: `Record that the step ${name} ran?`, consequence: "The flow's later steps will act on this result.", action: "Store this result",
    }, {
      value: "step_no_effect", verdict: { outcome: "no_effect", step }, title: `The step ${name} had no effect.`, meaning: "The flow goes on, and begins it again.",
      question: `Let the step ${name} run again?`, consequence: "If it did take effect, it is repeated, and the customer may be charged twice.", action: "Run it again",
    }] : [],
    whole(ran, "The whole flow has been finished by other means."),
    ...record.steps_lost ? [whole(noEffect, "None of its steps had an effect.")] : [],
    ...record.state === "IN_DOUBT" ? [whole(unknown, "Give up on the whole flow.")] : [],
  ];
}

/**
 * Offers the choices, and shows the fields of an answer only with one that needs it.
 * @param {Choice[]} choices
 * @param {HTMLFieldSetElement} answer
 */
export function choose(choices, answer) {
  /** @type {Choice} */
  let chosen;
  const options = choices.map((choice) => {
    const { value, title, meaning } = choice;
    const onchange = () => {
      chosen = choice;
      answer.hidden = answer.disabled = choice.verdict.outcome !== "executed";
    };
    return h("label", { className: "choice" }, h("input", { type: "radio", name: "outcome", value, required: true, onchange }),
      h("span", {}, h("b", {}, title), ` ${meaning}`));
  });
  return { options, chosen: () => chosen };
}

/** Asks why, and who. The server adds the token's name, whatever is typed. */
export function signature() {
  const reason = h("input", { name: "reason", required: true, autocomplete: "off", placeholder: "What you checked, and where" });
  const by = h("input", { name: "by", autocomplete: "name", maxLength: 100 });
  return {
    fields: [labelled("Reason", reason), labelled("Your name, if you share this token", by)],
    signed: () => ({ reason: reason.value, by: by.value }),
  };
}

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
  const { options, chosen } = choose(choicesFor(record), response);
  const { fields, signed } = signature();
  const messages = h("div", {});

  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    const { outcome } = chosen().verdict;
    /** @type {Verdict} */
    const verdict = { ...chosen().verdict, ...signed(), fence: record.fence, close: outcome === "pending" };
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
    const dialog = confirmation(record, chosen(), verdict, tooEarly, settled);
    fill(messages, dialog);
    dialog.showModal();
  };
  return h("form", { className: "settle", onsubmit },
    h("h3", {}, "Settle it"),
    h("p", { className: "muted" }, `First look for ${record.flow ? "the step's key" : "the record id"} at the provider or in the ledger.`),
    ...options, response, ...fields, messages,
    h("button", { className: "primary" }, "Review…"));
}

/**
 * @param {import("./api.js").KeyRecord} record
 * @param {Choice} choice
 * @param {Verdict} verdict
 * @param {string} tooEarly why the verdict needs force, if it does
 * @param {() => void} settled
 */
function confirmation(record, { question, consequence, action }, verdict, tooEarly, settled) {
  const errors = h("div", {});
  const confirm = h("button", { type: "button", className: "danger", disabled: !!tooEarly }, action);
  /** @type {HTMLInputElement} */
  const force = h("input", { type: "checkbox", name: "force", onchange: () => (confirm.disabled = !force.checked) });
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { onclose: () => dialog.remove() },
    h("h2", {}, question),
    h("p", {}, consequence),
    facts([["Labels", labelsOf(record, true)], ["Key", code(record.key ?? "")], ["Endpoint", code(record.endpoint ?? "")], ["Tenant", code(record.tenant ?? "")],
      ["Status", verdict.status ? String(verdict.status) : ""], ["Body", verdict.outcome === "executed" && (verdict.body ? code(verdict.body.slice(0, previewLength)) : "empty")], ["Reason", visible(verdict.reason)]]),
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

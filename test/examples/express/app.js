// An Express API behind the idem gateway. It labels each charge with Idempotency-Id,
// and so can tell idem later whether that charge exists.
"use strict";

const express = require("express");
const { createHandler } = require("idem");
const { mount } = require("idem/express");

const provider = process.env.PROVIDER_URL ?? "http://127.0.0.1:4000";

/** @typedef {{id: string, amount: number, reference: string}} Charge */

const app = express();

app.post("/v1/charges", express.json(), async (req, res, next) => {
  const amount = req.body.amount;
  if (!Number.isSafeInteger(amount) || amount <= 0) {
    res.status(400).json({ error: "amount must be a positive integer" });
    return;
  }
  try {
    const body = JSON.stringify({ amount, reference: req.get("Idempotency-Id") });
    /** @type {Charge} */
    const charge = await json(await fetch(`${provider}/charges`, { method: "POST", body }));
    res.status(201).json(charge);
  } catch (err) {
    next(err); // A 500 makes it a dead letter, which is right: the provider may have charged.
  }
});

/** @type {import("idem").Lookup} */
async function findCharge({ id }) {
  /** @type {Charge[]} */
  const [charge] = await json(await fetch(`${provider}/charges?reference=${id}`));
  return charge ? { outcome: "executed", response: Response.json(charge, { status: 201 }) } : { outcome: "no_effect" };
}

app.post("/reconcile", mount(createHandler({ secret: process.env.RECONCILE_SECRET, endpoints: { "POST /v1/charges": findCharge } })));

/** @param {Response} response */
function json(response) {
  if (!response.ok) throw new Error(`the provider answered ${response.status}`);
  return response.json();
}

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});

// An Express API behind the idem gateway. It has no idempotency code: it labels
// each charge with Idempotency-Id, and can later tell whether that charge exists.
"use strict";

const crypto = require("node:crypto");
const express = require("express");

const provider = process.env.PROVIDER_URL ?? "http://127.0.0.1:4000";
const secret = Buffer.from((process.env.RECONCILE_SECRET ?? "").replace(/^whsec_/, ""), "base64");
if (secret.length === 0) throw new Error("set RECONCILE_SECRET to the secret that the gateway signs with");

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
    next(err); // a 500 makes it a dead letter, which is right: the provider may have charged
  }
});

app.post("/reconcile", express.raw({ type: "application/json" }), async (req, res, next) => {
  if (!signed(req)) {
    res.sendStatus(401);
    return;
  }
  try {
    /** @type {Charge[]} */
    const [charge] = await json(await fetch(`${provider}/charges?reference=${JSON.parse(req.body).id}`));
    res.json(
      charge
        ? { outcome: "executed", status: 201, headers: { "Content-Type": ["application/json"] }, body: JSON.stringify(charge) }
        : { outcome: "no_effect" },
    );
  } catch (err) {
    next(err); // "could not look" is never "no effect"
  }
});

/** @param {Response} response */
function json(response) {
  if (!response.ok) throw new Error(`the provider answered ${response.status}`);
  return response.json();
}

/**
 * Checks a Standard Webhooks signature.
 * @param {import("express").Request} req
 * @returns {boolean}
 */
function signed(req) {
  const timestamp = Number(req.get("webhook-timestamp"));
  const mac = crypto.createHmac("sha256", secret).update(`${req.get("webhook-id")}.${timestamp}.${req.body}`).digest();
  const given = Buffer.from((req.get("webhook-signature") ?? "").slice("v1,".length), "base64");
  return Math.abs(Date.now() / 1000 - timestamp) < 300 && given.length === mac.length && crypto.timingSafeEqual(given, mac);
}

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});

// This file is the app behind the gateway, and gets idem's questions and events.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { after, describe, test } from "node:test";

import express from "express";
import { createHandler } from "idem";
import { cancel, outcomeOf, send, status } from "idem/client";
import { mount, protect, route } from "idem/express";
import { Effects } from "idem/pg";
import pg from "pg";

import { env, listen, newIdem, onceStarted, post, quiet, read, unique, until, untilState } from "./rig.js";

const secret = env.IDEM_RECONCILE_SECRET;
const idem = newIdem({ token: env.IDEM_ANY_TOKEN, tenant: "alice" });
const pool = new pg.Pool({ connectionString: env.DATABASE_URL });
const effects = new Effects(pool, { onError: quiet });
await pool.query("CREATE TABLE charges (key text)");
const booked = async (key) => (await pool.query("SELECT FROM charges WHERE key = $1", [key])).rowCount;

const [events, started] = [[], new Set()];
const found = ({ key, labels }) => ({ outcome: "executed", response: Response.json({ key, labels }, { status: 201 }) });
const handler = createHandler({
  secret,
  endpoints: {
    "POST /carts/{id}/pay": found,
    "POST /direct": effects,
    lookup: (question) => (started.has(question.key) ? found(question) : { outcome: "pending" }),
  },
  onEvent: (event) => events.push(event),
});

/** Books a charge. With the header Crash, it then answers as if it had died before or after its commit. */
const charge = route(async (req) => {
  const response = await effects.serve(req, async (tx) => {
    await tx.query("INSERT INTO charges VALUES ($1)", [req.get("Idempotency-Key")]);
    return new Response("paid é", { status: req.get("Crash") === "before" ? 500 : 201, headers: { Location: "/1" } });
  });
  return req.get("Crash") ? new Response(null, { status: 500 }) : response;
});

const app = express().set("env", "test")
  .post("/idem", mount(handler))
  .post("/parsed", express.json(), mount(handler))
  .post("/carts/:id/pay", (req, res) => res.sendStatus(500))
  .post("/charges", charge)
  .post("/direct", protect(idem, { tenant: () => "alice", fencedBy: effects.name }), charge);
const appUrl = await listen({ after }, app, Number(env.PORT));
after(() => pool.end());

describe("with idem", { concurrency: true }, () => {
  for (const [name, url] of [["the gateway's reconciler", `${env.GATEWAY_URL}/charges`], ["the handler", `${appUrl}/direct`]]) {
    test(`${name} settles a crash from the row`, async () => {
      for (const Crash of ["before", "after"]) {
        const key = unique();
        assert.equal((await post(url, key, { headers: { Crash } })).status, 500);
        const retry = await until(() => post(url, key).then((answer) => answer.status !== 503 && answer));
        assert.deepEqual(
          [retry.status, retry.body, retry.headers.get("Location"), retry.replayed, await booked(key)],
          [201, "paid é", "/1", Crash === "after", 1],
        );
      }
    });
  }

  test("the handler answers questions and hears events", async () => {
    const [key, url] = [unique(), `${env.GATEWAY_URL}/carts/7/pay`];
    assert.equal((await post(url, key, { headers: { Account: "a b" } })).status, 500);
    await until(() => events.some((event) => event.key === key && event.type === "dead_letter"));
    const verdict = await until(() => events.find((event) => event.key === key && event.type === "verdict"));
    assert.deepEqual([verdict.state, verdict.status, verdict.endpoint], ["COMPLETED", 201, "POST /carts/7/pay Account=a+b"]);
    assert.equal(JSON.parse((await post(url, key, { headers: { Account: "a b" } })).body).key, key);
  });

  test("late work returns the verdict that came first", async () => {
    const options = { endpoint: "lookup", labels: { order: 7 }, maxExecution: 2 };
    const work = (attempt, own) => started.add(own.key) && untilState(idem, own, "COMPLETED");
    const { call, result } = await onceStarted(idem, options, work);
    assert.deepEqual(result, { key: call.key, labels: { order: "7" } });
  });

  test("a caller pays, asks and cancels", async () => {
    const [url, paid, dropped] = [`${env.GATEWAY_URL}/charges`, { key: unique(), body: "{}" }, { key: unique(), body: "{}" }];
    assert.equal((await status(url, paid)).state, "FREE");
    assert.equal(await outcomeOf(await send(url, paid)), "succeeded");
    assert.deepEqual([(await cancel(url, paid)).outcome, (await cancel(url, dropped)).state], ["succeeded", "CANCELLED"]);
    assert.deepEqual([await outcomeOf(await send(url, dropped)), await booked(dropped.key)], ["failed", 0]);
    await assert.rejects(status(`${env.GATEWAY_URL}/other`, paid), { code: "NOT_FOUND" });
  });
});

describe("the handler", () => {
  function signed(message, signedWith = secret) {
    const [body, time] = [JSON.stringify({ id: "1", ...message }), Math.floor(Date.now() / 1000)];
    const mac = createHmac("sha256", Buffer.from(signedWith.slice("whsec_".length), "base64")).update(`m.${time}.${body}`).digest("base64");
    const headers = { "webhook-id": "m", "webhook-timestamp": time, "webhook-signature": `v1,${mac}` };
    return new Request("http://shop.test/idem", { method: "POST", body, headers });
  }

  test("answers pending unless it has looked in the right place", async () => {
    const none = (reason) => () => ({ outcome: "no_effect", reason });
    const ask = createHandler({
      secret,
      onError: quiet,
      endpoints: {
        "POST /carts/{id}": none("any"), "POST /carts/café": none("literal"), "charge card": none("named"),
        throws: () => Promise.reject(new Error("down")), forgets: () => {},
        "passes on": () => ({ outcome: "executed", response: new Response(null, { status: 404 }) }),
      },
    });
    const answer = async (endpoint) => (await ask(signed({ endpoint }))).json();
    for (const [endpoint, reason] of [["POST /carts/7 Host=a", "any"], ["POST /carts/caf%C3%A9", "literal"], ["charge card", "named"]]) {
      assert.deepEqual(await answer(endpoint), { outcome: "no_effect", reason });
    }
    const others = ["PUT /carts/7", "POST /carts", "POST /carts/7/refund", "charge", "constructor", "throws", "forgets", "passes on"];
    for (const endpoint of others) assert.equal((await answer(endpoint)).outcome, "pending", endpoint);
  });

  test("refuses what idem did not sign, and asks again for an event that failed", async () => {
    const failing = createHandler({ secret, onError: quiet, onEvent: () => Promise.reject(new Error("down")) });
    assert.equal((await failing(signed({ endpoint: "a", type: "verdict" }))).status, 500);
    assert.equal((await read(handler(signed({ endpoint: "lookup" }, "whsec_b3RoZXI=")))).status, 401);
    assert.equal((await post(`${appUrl}/idem`)).status, 401);
    assert.match((await post(`${appUrl}/parsed`)).body, /before express.json/);
    for (const weak of [undefined, "", "whsec_"]) assert.throws(() => createHandler({ secret: weak }), /secret/);
  });
});

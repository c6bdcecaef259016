// The cases that Go and Python run too.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { errorResponse, IdemError } from "idem";
import { deriveKey, outcomeOf, send } from "idem/client";

import { env, inner } from "./rig.js";

const { retryable, standingOf } = await inner("outcome.js");
const { judge } = await inner("policy.js");
const { endpointOf, headerKey, respells } = await inner("scope.js");
const { isSigned, parseSecret } = await inner("signature.js");

const checks = {
  derived_keys: async (c) => assert.equal(await deriveKey(c.user, c.cart, c.attempt), c.key),
  async outcomes(c) {
    const response = new Response(c.body || null, c);
    assert.deepEqual([await outcomeOf(response), retryable(response), await response.text()], [c.outcome, c.retry, c.body]);
  },
  standings: (c) => assert.equal(standingOf(c).outcome, c.outcome),
  async redirects(c, t) {
    const answers = [Response.redirect(c.to, c.status), new Response("paid")];
    t.mock.method(globalThis, "fetch", async () => answers.shift());
    assert.equal(await outcomeOf(await send(c.url, { key: "k" })), c.same ? "succeeded" : "unknown");
    assert.equal(answers.length, c.same ? 0 : 1);
  },
  policy: (c) => assert.equal(judge({ status: c.status, headers: new Headers(c.headers) }, c.respells), c.outcome),
  respellings: (c) => assert.equal(respells(new URL(c.url), c.location), c.respells),
  endpoints: (c) => assert.equal(endpointOf(c.method, c.path, new Headers(c.scope), c.scope.map(([name]) => name)), c.endpoint),
  header_keys: (c) => (c.code ? assert.throws(() => headerKey(c.values), { code: c.code }) : assert.equal(headerKey(c.values), c.key)),
  async problems(c) {
    const response = errorResponse(new IdemError(c.code, "why"));
    const { error, title } = await response.json();
    assert.deepEqual([response.status, error.type, Number(response.headers.get("Retry-After"))], [c.status, c.type, c.retry_after]);
    assert.ok(title);
  },
  async signatures(c, t) {
    const headers = new Headers({ "webhook-id": c.id, "webhook-timestamp": c.timestamp, "webhook-signature": `v2,x ${c.signature}` });
    const clock = t.mock.method(Date, "now");
    const check = (body, delay) => {
      clock.mock.mockImplementation(() => (c.timestamp + delay) * 1000);
      return isSigned(parseSecret(c.secret), headers, Buffer.from(body));
    };
    assert.deepEqual([await check(c.body, 299), await check(`${c.body} `, 0)], [true, false]);
    assert.deepEqual([await check(c.body, 301), await check(c.body, -301)], [false, false]);
  },
};

for (const [section, cases] of Object.entries(JSON.parse(readFileSync(env.CASES, "utf8")))) {
  for (const c of cases) {
    test(`${section} ${JSON.stringify(c).slice(0, 200)}`, async (t) => {
      await checks[section](c, t);
      t.mock.reset();
    });
  }
}

import assert from "node:assert/strict";
import { request } from "node:http";
import { once as event } from "node:events";
import { Readable } from "node:stream";
import { describe, mock, test } from "node:test";
import { gzipSync } from "node:zlib";

import express from "express";
import { Declined } from "idem";
import { mount, protect, route } from "idem/express";

import { env, link, listen, loseEachOnce, newIdem, post, read, signal, unique, until, untilState } from "./rig.js";

const idem = newIdem({ token: env.IDEM_ANY_TOKEN });
const keyOf = (key) => ({ tenant: "alice", endpoint: "POST /pay", key });
const newApp = () => express().set("env", "test"); // This keeps errors out of the log.
const byHeader = (req) => req.get?.("Authorization") ?? req.headers.get?.("Authorization");

/** Each serves a handler, which gets the request's headers and body and returns a Response. */
const adapters = {
  Express: (client, options, handler) =>
    newApp().use(protect(client, options), express.raw({ type: () => true, limit: "10mb" }))
      .use(route((req) => handler(new Headers(req.headers), String(req.body)))),
  "a route handler": (client, options, handler) =>
    newApp().use(mount(client.protect(options, async (request) => handler(request.headers, await request.text())))),
};

for (const [name, adapt] of Object.entries(adapters)) {
  const start = async (t, respond = () => new Response(unique(), { status: 201 }), options = {}, client = idem) => {
    const handler = mock.fn(respond);
    const url = `${await listen(t, adapt(client, { tenant: byHeader, wait: 120, ...options }, handler))}/pay`;
    return { url, runs: () => handler.mock.callCount() };
  };

  describe(name, { concurrency: true }, () => {
    test("replays to a double click, without the cookie, though idem's answers are lost", async (t) => {
      const [key, started, released, bytes] = [unique(), signal(), signal(), Uint8Array.of(0xff, 0, 0xfe)];
      const { url, runs } = await start(t, async () => {
        started.fire();
        await released;
        return new Response(bytes, { status: 201, headers: [["Location", "/1"], ["Set-Cookie", "a=1"], ["Set-Cookie", "b=2"]] });
      }, {}, newIdem({ url: await link(t, loseEachOnce()), token: env.IDEM_ANY_TOKEN }));
      const click = async () => {
        const response = await fetch(url, { method: "POST", headers: { Authorization: "alice", "Idempotency-Key": key } });
        const { status, headers } = response;
        return [status, headers.get("Location"), new Uint8Array(await response.arrayBuffer()), headers.getSetCookie()];
      };
      const first = click();
      await started;
      const second = click();
      released.fire();
      assert.deepEqual([await first, await second, runs()], [[201, "/1", bytes, ["a=1", "b=2"]], [201, "/1", bytes, []], 1]);
    });

    test("compares requests as the gateway does", async (t) => {
      const [key, { url, runs }] = [unique(), await start(t)];
      const body = '{"a": 1, "n": 9007199254740993}';
      await post(url, key, { body });
      assert.ok((await post(`${url}/`, `"${key}"`, { body: '{"n":9007199254740993,"a":1.0}' })).replayed);
      assert.ok((await post(url, key, { body: gzipSync(body), headers: { "Content-Encoding": "gzip" } })).replayed);
      assert.equal((await post(url, key, { body: '{"a": 1, "n": 9007199254740992}' })).code, "PAYLOAD_MISMATCH");
      assert.equal((await post(`${url}?a`, key, { body })).code, "PAYLOAD_MISMATCH");
      assert.equal(runs(), 1);
      assert.equal((await post(url, key, { body, headers: { Authorization: "bob" } })).replayed, false);
    });

    test("gives the handler the body and idem's headers, and never a caller's copies", async (t) => {
      const { url } = await start(t, (headers, body) => Response.json({ ...Object.fromEntries(headers), length: body.length }));
      const [key, headers] = [unique(), { "Idempotency-Id": "forged", "Idempotency-Fenced-By": "sqltx" }];
      const got = JSON.parse((await post(url, key, { headers, body: "x".repeat(1 << 20) })).body);
      assert.deepEqual([got["idempotency-id"], got["idempotency-fenced-by"]], [(await idem.status(keyOf(key))).id, undefined]);
      assert.deepEqual([got.length, got["idempotency-fingerprint"].length, got["accept-encoding"]], [1 << 20, 64, "identity"]);
      assert.equal(JSON.parse((await read(fetch(url, { headers }))).body)["idempotency-id"], undefined);
    });

    test("refuses before the claim", async (t) => {
      const { url, runs } = await start(t);
      const refusals = [
        await post(url), await post(url, "a", { headers: { "X-Idempotency-Key": "b" } }),
        await post(url, "a", { headers: { Authorization: "" } }), await post(url, "a", { headers: { "Content-Type": "application/grpc" } }),
      ];
      const codes = ["MISSING_IDEMPOTENCY_KEY", "INVALID_IDEMPOTENCY_KEY", "UNKNOWN_TENANT", "UNSUPPORTED_PROTOCOL"];
      assert.deepEqual(refusals.map(({ code }) => code), codes);
      assert.deepEqual([(await post(url, "a", { body: "x".repeat((7 << 20) + 1) })).status, runs()], [413, 0]);
      assert.throws(() => adapt(idem, {}), /tenant/);
    });

    test("runs nothing while idem is away or refuses the app's token", async (t) => {
      for (const options of [{ url: await link(t, () => "drop"), patience: 0 }, { token: "wrong" }]) {
        const { url, runs } = await start(t, undefined, {}, newIdem(options));
        assert.deepEqual([(await post(url, unique())).code, runs()], ["STORE_UNAVAILABLE", 0]);
      }
    });

    test("lets the app choose requests, keys and scopes", async (t) => {
      const key = unique();
      const skip = (request) => request.url.endsWith("?skip");
      const { url, runs } = await start(t, undefined, { key: () => key, skip, scopeHeaders: ["Account"] });
      const answers = [await post(url), await post(url), await post(url, "", { headers: { Account: "2" } }), await post(`${url}?skip`)];
      assert.deepEqual([answers.map(({ replayed }) => replayed), runs()], [[false, true, false, false], 3]);
    });

    test("protects a PUT only if it has a key", async (t) => {
      const [key, { url, runs }] = [unique(), await start(t)];
      for (const given of ["", "", key, key]) await post(url, given, { method: "PUT" });
      assert.equal(runs(), 3);
    });

    test("judges each answer", async (t) => {
      const { url } = await start(t, (headers, body) => new Response(null, JSON.parse(body)));
      for (const [answer, state, told] of [
        [{ status: 204 }, "COMPLETED", null],
        [{ status: 402, headers: { "Idempotent-Replayed": "true" } }, "FAILED", null],
        [{ status: 429 }, "FREE", "FREE"],
        [{ status: 502 }, "IN_DOUBT", null],
        [{ status: 200, headers: { "Idempotency-Effect": "unknown" } }, "IN_DOUBT", "IN_DOUBT"],
        [{ status: 200, headers: { "Idempotency-Effect": "none" } }, "FREE", "FREE"],
        [{ status: 308, headers: { Location: "/pay/" } }, "FREE", "FREE"],
        [{ status: 307, headers: { Location: "/receipt" } }, "COMPLETED", null],
      ]) {
        const key = unique();
        const { status, headers, replayed } = await post(url, key, { body: JSON.stringify(answer), headers: { Origin: "http://a.test" } });
        assert.deepEqual(
          [status, (await idem.status(keyOf(key))).state, headers.get("Idempotency-State"), headers.get("Idempotency-Effect"), replayed],
          [answer.status, state, told, null, false],
        );
        assert.match(headers.get("Access-Control-Expose-Headers"), /Idempotency-State/);
      }
    });

    test("does not run again after the handler throws", async (t) => {
      const [key, { url, runs }] = [unique(), await start(t, () => Promise.reject(new Error("timeout")))];
      assert.deepEqual([(await post(url, key)).status, (await post(url, key)).code, runs()], [500, "OUTCOME_UNKNOWN", 1]);
    });

    test("stores the answer for a caller that has left", async (t) => {
      const [key, leaving, left] = [unique(), new AbortController(), signal()];
      const { url, runs } = await start(t, async () => {
        leaving.abort();
        await left;
        return new Response("paid");
      });
      await assert.rejects(post(url, key, { signal: leaving.signal }));
      left.fire();
      assert.deepEqual([(await post(url, key)).body, runs()], ["paid", 1]);
    });

    test("shows no answer that it could not store", async (t) => {
      const cut = newIdem({ url: await link(t, (call) => call === "finish" && "drop"), token: env.IDEM_ANY_TOKEN, patience: 0 });
      const { url } = await start(t, () => new Response("paid", { headers: { Location: "/1" } }), {}, cut);
      const { code, headers } = await post(url, unique());
      assert.deepEqual([code, headers.get("Location")], ["OUTCOME_UNKNOWN", null]);
    });
  });
}

describe("only a route handler", { concurrency: true }, () => {
  const newRequest = (Kind, key, init) =>
    new Kind("http://shop.test/pay", { method: "POST", body: "{}", headers: { Authorization: "alice", "Idempotency-Key": key }, ...init });

  test("keeps the request's class and the other arguments, but not its signal, and may be wrapped twice", async () => {
    class NextRequest extends Request {}
    const options = { tenant: byHeader, key: async (request) => (await request.text()) + unique() };
    const handler = async (request, context) => Response.json([request instanceof NextRequest, request.signal.aborted, context]);
    const request = newRequest(NextRequest, "", { signal: AbortSignal.abort() });
    assert.equal((await read(idem.protect(options, idem.protect(options, handler))(request, 7))).body, "[true,false,7]");
  });

  test("makes a dead letter of a response that breaks off", async () => {
    const [key, broken] = [unique(), new ReadableStream({ pull: (stream) => stream.error(new Error("reset")) })];
    await assert.rejects(idem.protect({ tenant: byHeader }, () => new Response(broken))(newRequest(Request, key)), /reset/);
    assert.equal((await idem.status(keyOf(key))).state, "IN_DOUBT");
  });
});

describe("only Express", { concurrency: true }, () => {
  const protection = protect(idem, { tenant: byHeader, wait: 120 });
  const start = async (t, ...handlers) => `${await listen(t, newApp().post("/pay", ...handlers))}/pay`;
  const echo = (req, res) => res.json(req.body);

  test("works before or after a body parser, and twice over", async (t) => {
    for (const handlers of [[protection, express.json()], [express.json(), protection], [protection, express.json(), protection]]) {
      const [key, url] = [unique(), await start(t, ...handlers, echo)];
      assert.equal((await post(url, key)).body, '{"amount":500}');
      assert.ok((await post(url, key)).replayed);
      assert.equal((await post(url, key, { body: '{"amount": 1}' })).code, "PAYLOAD_MISMATCH");
      assert.equal((await post(url, unique(), { body: "" })).body, "{}");
    }
  });

  test("leaves the parser a chunked body, even an empty one", async (t) => {
    for (const chunks of [[], ['{"a"', ":1}"]]) {
      const arrived = signal();
      const url = await start(t, (req, res, next) => (next(), arrived.fire()), protection, express.json(), echo);
      const headers = { Authorization: "alice", "Idempotency-Key": unique(), "Content-Type": "application/json" };
      const sending = request(url, { method: "POST", headers });
      sending.flushHeaders();
      await arrived;
      Readable.from(chunks).pipe(sending);
      const [response] = await event(sending, "response");
      assert.equal(String(await response.toArray()), chunks.join("") || "{}");
    }
  });

  test("refuses a body that something else has taken", async (t) => {
    const url = await start(t, (req, res, next) => req.resume().on("end", next), protection, echo);
    assert.match((await post(url, unique())).body, /mount protect before/);
  });

  test("stores what a handler writes in any way, and no header of outer middleware", async (t) => {
    const outer = (req, res, next) => (res.set("Request-Id", unique()), next());
    const session = (req, res, next) => {
      const { writeHead } = res;
      res.writeHead = (...all) => writeHead.apply(res.set("Late", "1"), all);
      next();
    };
    for (const handler of [
      (req, res) => res.writeHead(201, "Made", ["A", "1", "A", "2"]).write("6162", "hex", () => res.end("c")),
      (req, res) => res.writeHead(201, { A: [1, 2] }).end(Buffer.from("abc"), () => {}),
      (req, res) => Readable.from(["a", "bc"]).pipe(res.status(201).set("A", "1, 2")),
      (req, res) => (res.status(201).set("A", "1, 2").send("abc"), res.status(500).set("A", "3").end("again")),
    ]) {
      const [key, url] = [unique(), await start(t, outer, protection, session, handler)];
      const answers = [await post(url, key), await post(url, key)];
      for (const { status, headers, body } of answers) {
        assert.deepEqual([status, headers.get("A"), headers.get("Late"), body], [201, "1, 2", "1", "abc"]);
      }
      assert.notEqual(...answers.map(({ headers }) => headers.get("Request-Id")));
    }
  });

  const fail = (req, res, next) => next(Object.assign(new Error("the mailer refused"), req.body));
  const raise = (error) => {
    throw error;
  };
  const answerError = (error, req, res, next) => (res.headersSent ? next(error) : res.sendStatus(error.status ?? error.mapped));

  test("takes no verdict from the status of a thrown error, unless that error is meant for the caller", async (t) => {
    const guarded = () => newApp().use(protection, express.json());
    for (const app of [
      newApp().post("/pay", protection, express.json(), fail),
      guarded().post("/pay", fail),
      guarded().post("/pay", fail, answerError),
      guarded().use("/pay", fail),
      guarded().use(express.Router().use((req, res) => fail(req, res, raise)), answerError),
      guarded().use(newApp().use(fail)),
      guarded().post("/pay", (req, res) => fail(req, res, req.next)).use(answerError),
    ]) {
      const url = `${await listen(t, app)}/pay`;
      for (const [error, state] of [
        [{ status: 429 }, "IN_DOUBT"], [{ status: 400 }, "IN_DOUBT"],
        [{ status: 429, expose: true }, "FREE"], [{ status: 400, expose: true }, "FAILED"],
      ]) {
        const key = unique();
        const { status } = await post(url, key, { body: JSON.stringify(error) });
        assert.deepEqual([status, (await idem.status(keyOf(key))).state], [error.status, state]);
      }
    }
  });

  test("stores a refusal that the app has chosen for an error", async (t) => {
    for (const [handler, mapped, state] of [
      [fail, 422, "FAILED"], [fail, 404, "IN_DOUBT"], [(req, res, next) => next(new Declined("no")), undefined, "FAILED"],
    ]) {
      const key = unique();
      await post(await start(t, protection, express.json(), handler, answerError), key, { body: JSON.stringify({ mapped }) });
      assert.equal((await idem.status(keyOf(key))).state, state);
    }
  });

  test("gives the key back if the caller leaves during the claim", async (t) => {
    const [key, granted, closed, leaving, handler] = [unique(), signal(), signal(), new AbortController(), mock.fn()];
    const slow = newIdem({ url: await link(t, (call) => call === "claims" && granted), token: env.IDEM_ANY_TOKEN });
    const watch = (req, res, next) => (res.on("close", closed.fire), next());
    const sent = post(await start(t, watch, protect(slow, { tenant: byHeader }), express.json(), handler), key, { signal: leaving.signal });
    await untilState(idem, keyOf(key), "PROCESSING");
    leaving.abort();
    await Promise.all([assert.rejects(sent), closed]);
    granted.fire();
    await untilState(idem, keyOf(key), "FREE");
    assert.equal(handler.mock.callCount(), 0);
  });

  test("makes a dead letter of a handler that never answers", async (t) => {
    const key = unique();
    const brief = newIdem({ token: env.IDEM_ANY_TOKEN, ttl: 6 });
    const url = await start(t, protect(brief, { tenant: byHeader, maxExecution: 2 }), (req, res) => res.destroy());
    await until(async () => (await post(url, key).catch(() => ({}))).code === "OUTCOME_UNKNOWN");
    assert.equal((await idem.status(keyOf(key))).state, "IN_DOUBT");
  });
});

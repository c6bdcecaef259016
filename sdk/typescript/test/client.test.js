import assert from "node:assert/strict";
import { mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { deriveKey, outcomeOf, send, status } from "idem/client";
import { openKeyFile } from "idem/keyfile";

import { listen } from "./rig.js";

const quickly = { key: "k", minDelay: 0.001 };

/** Serves one answer for each request, and notes the requests. */
async function script(t, ...answers) {
  const got = [];
  const url = await listen(t, async (req, res) => {
    const body = await text(req);
    got.push({ ...req.headers, body, at: performance.now() });
    answers[Math.min(got.length, answers.length) - 1](res);
  });
  return { url, got };
}

test("send repeats the same key and bytes until an answer is final", async (t) => {
  const { url, got } = await script(
    t,
    (res) => res.destroy(),
    (res) => res.writeHead(200, { "Content-Length": 9 }).write("half", () => res.destroy()),
    (res) => res.writeHead(409, { "Retry-After": 1 }).end(),
    (res) => res.writeHead(402).end("declined"),
  );
  const body = new FormData();
  body.set("amount", "500");
  const response = await send(url, { ...quickly, body });
  assert.deepEqual([await outcomeOf(response), await response.text(), got.length], ["failed", "declined", 4]);
  assert.equal(new Set(got.map((each) => each["idempotency-key"] + each["content-type"] + each.body)).size, 1);
  assert.ok(got[0].body.includes(got[0]["content-type"].split("=")[1]));
  assert.ok(got[3].at - got[2].at >= 990);
});

test("send abandons a try that hangs", async (t) => {
  const { url } = await script(t, () => {}, (res) => res.writeHead(204).end());
  assert.equal((await send(url, { ...quickly, tryTimeout: 0.5 })).status, 204);
});

test("send gives the last answer when time runs out, or says that there was none", async (t) => {
  const busy = await script(t, (res) => res.writeHead(503, { "Retry-After": 600 }).end());
  assert.deepEqual([(await send(busy.url, quickly)).status, busy.got.length], [503, 1]);
  const broken = await script(t, (res) => res.destroy());
  await assert.rejects(send(broken.url, { ...quickly, maxElapsed: 0.05 }), { code: "OUTCOME_UNKNOWN" });
  const leaving = new AbortController();
  const left = await script(t, () => leaving.abort());
  await assert.rejects(send(left.url, { ...quickly, signal: leaving.signal }), { code: "OUTCOME_UNKNOWN" });
  assert.equal(left.got.length, 1);
});

test("send takes no credential to another origin, and no page behind a redirect for a success", async (t) => {
  const other = await script(t, (res) => res.end());
  const { url } = await script(t, (res) => res.writeHead(307, { Location: other.url }).end());
  await send(url, { key: "k", body: "pay", headers: { Authorization: "secret" } });
  assert.deepEqual([other.got[0].authorization, other.got[0]["idempotency-key"], other.got[0].body], [undefined, "k", "pay"]);
  assert.equal(await outcomeOf(await fetch(url)), "unknown");
});

test("nothing is sent without a key of the payment's own", async (t) => {
  const { url, got } = await script(t, (res) => res.end('{"state": "FREE"}'));
  for (const key of [undefined, "", deriveKey("a", "b", 0)]) await assert.rejects(send(url, { key }), TypeError);
  for (const parts of [[undefined, "c", 0], ["u", 7, 0], ["\ud83d", "c", 0], ["u", "c"], ["u", "c", -1], ["u", "c", 2 ** 53]]) {
    await assert.rejects(deriveKey(...parts), /deriveKey needs/);
  }
  assert.equal(got.length, 0);
  await assert.rejects(status(url, { key: "k" }), /not idem's/);
});

test("a key file has one key until it is removed", async (t) => {
  const directory = await mkdtemp(join(tmpdir(), "idem-"));
  t.after(() => rm(directory, { recursive: true }));
  const path = join(directory, "key");
  const racers = await Promise.all(Array.from({ length: 8 }, () => openKeyFile(path)));
  const [{ key, remove }] = racers;
  assert.deepEqual([racers.every((each) => each.key === key), racers.filter((each) => !each.resumed).length], [true, 1]);
  assert.deepEqual(await readdir(directory), ["key"]);
  await remove();
  assert.notEqual((await openKeyFile(path)).key, key);

  await writeFile(path, "\uFEFFedited\r\n");
  assert.equal((await openKeyFile(path)).key, "edited");
  await writeFile(path, "");
  await assert.rejects(openKeyFile(path), /holds no key/);
});

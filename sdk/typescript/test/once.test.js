import assert from "node:assert/strict";
import { describe, mock, test } from "node:test";

import { Declined, errorResponse, Idem, NotNow } from "idem";

import { aborted, env, link, listen, loseEachOnce, newIdem, onceStarted, signal, unique, until, untilState } from "./rig.js";

const idem = newIdem();
const newCall = (more) => ({ endpoint: "charge", key: unique(), payload: { amount: 500 }, ...more });
const never = () => assert.fail("the work ran");
const throwing = (error) => () => Promise.reject(error);

describe("once", { concurrency: true }, () => {
  test("gives the first call, a duplicate and a later call the same result", async () => {
    const [call, started, released] = [newCall({ wait: 120 }), signal(), signal()];
    const work = mock.fn(async ({ id }) => {
      started.fire();
      await released;
      return { id, at: new Date(0), note: "😀".slice(0, 1) };
    });
    const first = idem.once(call, work);
    await started;
    await assert.rejects(idem.once({ ...call, wait: 0 }, work), { code: "REQUEST_IN_FLIGHT" });
    const duplicate = idem.once(call, work);
    released.fire();
    const want = { id: (await idem.status(call)).id, at: "1970-01-01T00:00:00.000Z", note: "\uFFFD" };
    assert.deepEqual([await first, await duplicate, await idem.once(call, work)], [want, want, want]);
    assert.equal(work.mock.callCount(), 1);
    await assert.rejects(idem.once({ ...call, payload: 1 }, work), { code: "PAYLOAD_MISMATCH" });
  });

  test("stores a decline", async () => {
    const call = newCall();
    const want = { name: "Declined", message: "no funds", code: "funds", status: 409 };
    await assert.rejects(idem.once(call, throwing(new Declined("no funds", want))), want);
    await assert.rejects(idem.once(call, never), want);
    assert.equal((await idem.once(call, never).catch(errorResponse)).status, 409);
  });

  test("frees the key only for NotNow", async () => {
    const [call, cause] = [newCall(), new Error("timeout")];
    await assert.rejects(idem.once(call, throwing(new NotNow("refused"))), { code: "ROLLED_BACK" });
    await assert.rejects(idem.once(call, throwing(cause)), { code: "OUTCOME_UNKNOWN", cause });
    await assert.rejects(idem.once(call, never), { code: "OUTCOME_UNKNOWN" });
    assert.equal((await idem.status(call)).state, "IN_DOUBT");
  });

  test("runs no work again whose result can't be kept", async () => {
    const [notJson, large, nothing] = [newCall(), newCall(), newCall()];
    await assert.rejects(idem.once(notJson, () => 1n), { code: "OUTCOME_UNKNOWN" });
    await assert.rejects(idem.once(notJson, never), { code: "OUTCOME_UNKNOWN" });
    assert.equal((await idem.once(large, () => "x".repeat(1 << 20))).length, 1 << 20);
    await assert.rejects(idem.once(large, never), { code: "RESPONSE_NOT_KEPT", originalStatus: 200 });
    assert.deepEqual([await idem.once(nothing, () => {}), await idem.once(nothing, never)], [null, null]);
  });

  test("refuses a call that would share another's key or payload", async () => {
    for (const payload of [Promise.resolve(1), { cart: new Map() }, [NaN], 1n]) {
      await assert.rejects(idem.once(newCall({ payload }), never), TypeError);
    }
    for (const key of [undefined, "", 7, "é"]) await assert.rejects(idem.once(newCall({ key }), never), { code: /^INVALID_IDEM/ });
    await assert.rejects(idem.once(newCall({ tenant: undefined }), never), TypeError);
    assert.throws(() => new Idem({ url: "localhost:8082", token: "t" }), /url/);
    assert.throws(() => new Idem({ url: env.IDEM_URL }), /token/);
  });

  test("keeps tenants apart", async () => {
    const [any, call] = [newIdem({ token: env.IDEM_ANY_TOKEN }), newCall()];
    for (const tenant of ["a", "b"]) assert.equal(await any.once({ ...call, tenant }, () => tenant), tenant);
    await assert.rejects(any.once(call, never), { code: "UNKNOWN_TENANT" });
  });

  test("runs nothing for a cancelled key", async () => {
    const call = newCall();
    assert.deepEqual([(await idem.status(call)).outcome, (await idem.cancel(call)).outcome], ["unknown", "failed"]);
    await assert.rejects(idem.once(call, never), { code: "KEY_CANCELLED" });
  });

  test("runs once when every answer is lost once", async (t) => {
    const [lossy, call, work] = [newIdem({ url: await link(t, loseEachOnce()) }), newCall(), mock.fn(() => 7)];
    assert.deepEqual([await lossy.once(call, work), await lossy.once(call, work), work.mock.callCount()], [7, 7, 1]);
  });

  test("gives back a claim that was granted unheard", async (t) => {
    const [deaf, call] = [newIdem({ url: await link(t, (name) => name === "claims" && "lose"), patience: 0 }), newCall()];
    await assert.rejects(deaf.once(call, never), { code: "STORE_UNAVAILABLE" });
    await untilState(idem, call, "FREE");
  });

  test("takes no stranger's 201 for a claim", async (t) => {
    const url = await listen(t, (req, res) => res.writeHead(201).end("{}"));
    await assert.rejects(newIdem({ url, patience: 0 }).once(newCall(), never), { code: "STORE_UNAVAILABLE" });
  });

  test("does not start on a claim that lapsed while its answer was on the way", async (t) => {
    const [call, arrives] = [newCall(), signal()];
    const slow = newIdem({ url: await link(t, (name) => name === "claims" && arrives), ttl: 1 });
    const refused = assert.rejects(slow.once({ ...call, wait: 300 }, never), { code: /STORE_UNAVAILABLE|OUTCOME_UNKNOWN/ });
    await untilState(idem, call, "IN_DOUBT");
    arrives.fire();
    await refused;
  });

  test("sends heartbeats while the work runs", async (t) => {
    let beats = 0;
    const beating = newIdem({ url: await link(t, (name) => void (beats += name === "heartbeat")), ttl: 3 });
    const { result } = await onceStarted(beating, {}, ({ signal }) => {
      beats = 0;
      return until(() => beats >= 3 || (signal.aborted && beats > 0));
    });
    assert.ok(result);
  });

  test("tells the work when its heartbeats fail, and still stores its result", async (t) => {
    let started = false;
    const cut = newIdem({ url: await link(t, (name) => started && name === "heartbeat" && "drop"), ttl: 3 });
    const { call, result } = await onceStarted(cut, {}, async ({ signal }, own) => {
      started = true;
      await aborted(signal);
      await untilState(idem, own, "IN_DOUBT");
      await assert.rejects(idem.once(own, never), { code: "OUTCOME_UNKNOWN" });
      return "late";
    });
    assert.deepEqual([result, await idem.once(call, never)], ["late", "late"]);
  });

  test("tells the work when its max execution has passed", async () => {
    const work = async ({ signal }) => (await aborted(signal)) && signal.reason.code;
    assert.equal((await onceStarted(newIdem({ ttl: 20 }), { maxExecution: 2 }, work)).result, "CLAIM_LOST");
  });

  test("goes on sending a verdict that can't be stored in time", async (t) => {
    let down = true;
    const [cut, call] = [newIdem({ url: await link(t, (name) => down && name === "finish" && "drop"), patience: 0 }), newCall()];
    await assert.rejects(cut.once(call, () => "paid"), { code: "OUTCOME_UNKNOWN" });
    down = false;
    await untilState(idem, call, "COMPLETED");
    assert.equal(await idem.once(call, never), "paid");
  });
});

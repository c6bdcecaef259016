import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { describe, mock, test } from "node:test";

import { createHandler, Declined, NotNow } from "idem";

import { aborted, env, evictable, link, loseEachOnce, newIdem, read, settled, signal, unique, until, untilState } from "./rig.js";

const idem = newIdem();
const never = () => assert.fail("the step ran");
const keyOf = (flow, key = "k") => ({ endpoint: `flow ${flow.name}`, key });
const unknown = { code: "OUTCOME_UNKNOWN" };

/** Returns work that throws an error the first time. */
const failingOnce = (error) => mock.fn(() => "done", () => Promise.reject(error), { times: 1 });

describe("a flow", { concurrency: true }, () => {
  test("runs each step once when every answer is lost once", async (t) => {
    const work = mock.fn(({ id }) => id);
    const flow = newIdem({ url: await link(t, loseEachOnce()) }).flow(`a/b? ${unique()}`, async (run, input) => [
      input, await run.step("a/finish", work), await run.step("é %2F", work), await run.step("nothing", () => {}),
    ]);
    const result = await flow.run("k", { at: new Date(0) });
    assert.deepEqual(result, [{ at: "1970-01-01T00:00:00.000Z" }, ...work.mock.calls.map((call) => call.result), null]);
    assert.deepEqual(await flow.run("k", { at: new Date(0) }), result);
    assert.equal(new Set(result.slice(1, 3)).size, 2);
  });

  test("stores a step's decline, and goes on to undo", async () => {
    const [charge, undo] = [mock.fn(() => Promise.reject(new Declined("no", { code: "funds", status: 422 }))), failingOnce(new NotNow())];
    const flow = idem.flow(unique(), (run) => run.step("charge", charge).catch(async (error) => {
      await run.step("undo", undo);
      throw error;
    }));
    await assert.rejects(flow.run("k", null), unknown);
    for (let i = 0; i < 2; i++) await assert.rejects(flow.run("k", null), { name: "Declined", code: "funds", status: 422 });
    assert.deepEqual([charge.mock.callCount(), undo.mock.callCount()], [1, 2]);
  });

  test("settles the gateway's dead letter with a decline of any status", async () => {
    const [id, timestamp] = ["ab".repeat(32), String(Math.floor(Date.now() / 1000))];
    const flow = idem.flow(unique(), () => Promise.reject(new Declined("sold out", { status: 404 })));
    await flow.serve({ headers: { "idempotency-id": id } }, null);
    const body = JSON.stringify({ id, endpoint: "pay" });
    const signature = createHmac("sha256", "secret").update(`1.${timestamp}.${body}`).digest("base64");
    const headers = { "webhook-id": "1", "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
    const handler = createHandler({ secret: btoa("secret"), endpoints: { pay: flow } });
    const { outcome, status } = await (await handler(new Request("http://shop.test", { method: "POST", headers, body }))).json();
    assert.deepEqual([outcome, status], ["executed", 404]);
  });

  test("does not take a look-up's false or empty list for the step's result", async () => {
    for (const found of [false, "", []]) {
      const flow = idem.flow(unique(), (run) => run.step("charge", () => Promise.reject(new Error("timeout")), { lookup: () => found }));
      await assert.rejects(flow.run("k", null), unknown);
    }
  });

  test("frees its key only if it fails before its first step", async () => {
    const [cause, work] = [new Error("bug"), mock.fn()];
    const flow = idem.flow(unique(), async (run, early) => Promise.reject(early ? cause : (await run.step("a", work), cause)));
    await assert.rejects(flow.run("k", true), { code: "ROLLED_BACK", cause });
    for (let i = 0; i < 2; i++) await assert.rejects(flow.run("k", false), { ...unknown, cause });
    assert.equal(work.mock.callCount(), 1);
  });

  test("skips nothing after an error that it ignores, and is then a dead letter", async () => {
    const [charge, ship] = [failingOnce(new Error("timeout")), mock.fn()];
    const flow = idem.flow(unique(), async (run) => {
      await run.step("charge", charge).catch(() => {});
      await run.step("ship", ship).catch(() => {});
      return "shipped";
    });
    for (let i = 0; i < 2; i++) await assert.rejects(flow.run("k", null), unknown);
    assert.deepEqual([charge.mock.callCount(), ship.mock.callCount(), (await idem.status(keyOf(flow))).state], [1, 0, "IN_DOUBT"]);
  });

  test("refuses steps that overlap, share a name, are not awaited or can't be named", async () => {
    const misuses = [
      [/had not returned/, (run) => Promise.all([run.step("a", () => 1), run.step("b", never)])],
      [/had not returned/, (run) => run.step("a", () => run.step("b", never), { lookup: () => null })],
      [/used twice/, async (run) => (await run.step("a", () => 1)) + (await run.step("a", never))],
      [/not awaited/, async (run) => void run.step("a", () => 1)],
      [/could not begin/, (run) => run.step("..", never)],
    ];
    for (const [why, misuse] of misuses) await assert.rejects(idem.flow(unique(), misuse).run("k", null), ({ cause }) => why.test(cause));
  });

  test("believes a look-up's result at once, even a falsy one", async () => {
    const charge = failingOnce(new Error("timeout"));
    const flow = idem.flow(unique(), (run) => run.step("charge", charge, { lookup: ({ id }) => (id.length === 64 ? 0 : null) }));
    assert.deepEqual([await flow.run("k", null), charge.mock.callCount()], [0, 1]);
  });

  test("believes that a look-up found nothing only after the step's time", async () => {
    const begun = [];
    const charge = () => (begun.push(performance.now()) === 1 ? Promise.reject(new Error("timeout")) : "done");
    const flow = idem.flow(unique(), (run) => run.step("charge", charge, { lookup: () => undefined, within: 2 }));
    await assert.rejects(flow.run("k", null), unknown);
    assert.equal(await settled(() => flow.run("k", null)), "done");
    assert.ok(begun.length === 2 && begun[1] - begun[0] >= 2000, String(begun));
  });

  test("learns nothing from a look-up that fails", async (t) => {
    const charge = failingOnce(new Error("timeout"));
    let [looks, tickets] = [0, 0];
    let over = false;
    const lookup = () => (over ? "found" : Promise.reject(looks++ % 2 ? new NotNow() : new Error("down")));
    const count = (call, body, answer) => void answer.then((text) => (tickets += text.includes('"ticket":')));
    const flow = newIdem({ url: await link(t, count) }).flow(unique(), (run) => run.step("charge", charge, { lookup, within: 2 }));
    // Both kinds of failure are met after the step has its ticket, with which "not found" would be believed.
    await until(() => assert.rejects(flow.run("k", null), unknown).then(() => tickets >= 3));
    over = true;
    assert.deepEqual([await flow.run("k", null), charge.mock.callCount()], ["found", 1]);
  });

  test("reruns a step with the same id, in a later run", async () => {
    const charge = failingOnce(new Error("timeout"));
    const flow = idem.flow(unique(), (run) => run.step("charge", charge, { rerun: 3600 }));
    await assert.rejects(flow.run("k", null), unknown);
    assert.equal(await flow.run("k", null), "done");
    const [first, second] = charge.mock.calls.map((call) => call.arguments[0]);
    assert.ok(first.id === second.id && first.fence < second.fence);
  });

  test("aborts a step at the end of its time", async () => {
    const wait = async ({ signal }) => (await aborted(signal)) && signal.reason.name;
    const flow = idem.flow(unique(), (run) => run.step("charge", wait, { within: 1 }));
    assert.equal(await settled(() => flow.run("k", null)), "TimeoutError");
  });

  test("does not start a step whose time passed while its answer was on the way", async (t) => {
    const work = mock.fn();
    const url = await link(t, (call) => call === "steps/a" && new Promise((resolve) => setTimeout(resolve, 1100)));
    const flow = newIdem({ url }).flow(unique(), (run) => run.step("a", work, { within: 1 }));
    await assert.rejects(flow.run("k", null), ({ cause }) => /did not run/.test(cause));
    assert.equal(work.mock.callCount(), 0);
  });

  test("leaves no doubt about a step that was granted unheard", async (t) => {
    const [name, work] = [unique(), mock.fn(() => "done")];
    const steps = (run) => run.step("a", work);
    const deaf = newIdem({ url: await link(t, (call) => call === "steps/a" && "lose"), patience: 0 });
    await assert.rejects(deaf.flow(name, steps).run("k", null), unknown);
    const flow = idem.flow(name, steps);
    assert.deepEqual([await settled(() => flow.run("k", null)), work.mock.callCount()], ["done", 1]);
  });

  test("goes on sending a step's result that can't be stored in time", async (t) => {
    let down = true;
    const work = mock.fn(() => "done");
    const cut = newIdem({ url: await link(t, (call) => down && call === "steps/a/finish" && "drop"), patience: 0 });
    const flow = cut.flow(unique(), (run) => run.step("a", work));
    await assert.rejects(flow.run("k", null), unknown);
    down = false;
    assert.deepEqual([await settled(() => flow.run("k", null)), work.mock.callCount()], ["done", 1]);
  });

  test("begins nothing more in a run that another has taken over", async (t) => {
    const [name, stalled, released, ship] = [unique(), signal(), signal(), mock.fn(() => "shipped")];
    const steps = (pause) => async (run) => {
      await run.step("charge", () => 1);
      await pause();
      return run.step("ship", ship);
    };
    const { client, evict } = await evictable(t);
    const first = client.flow(name, steps(() => (stalled.fire(), released))).run("k", null);
    await stalled.then(evict);
    const flow = idem.flow(name, steps(() => {}));
    assert.equal(await settled(() => flow.run("k", null)), "shipped");
    released.fire();
    await assert.rejects(first, unknown);
    assert.equal(ship.mock.callCount(), 1);
  });

  test("is finished by a worker, for every tenant, though answers are lost", async (t) => {
    const [name, reserve, ship] = [unique(), mock.fn(), mock.fn()];
    const steps = (last) => async (run, input) => {
      await run.step("reserve", reserve);
      await run.step("ship", last);
      return `${run.tenant} ${run.key} ${input}`;
    };
    const any = newIdem({ token: env.IDEM_ANY_TOKEN });
    const flow = any.flow(name, steps(() => Promise.reject(new NotNow())));
    for (const tenant of ["a", "b"]) await assert.rejects(flow.run("k", 7, { tenant }), unknown);

    const other = newIdem({ url: await link(t, loseEachOnce()), token: env.IDEM_ANY_TOKEN, ttl: 3600 });
    const worker = other.startWorker({ concurrency: 1, interval: 0.05 });
    other.flow(name, steps(ship));
    for (const tenant of ["a", "b"]) {
      await untilState(any, { ...keyOf(flow), tenant }, "COMPLETED");
      assert.equal(await flow.run("k", 7, { tenant }), `${tenant} k 7`);
    }
    await worker.stop();
    assert.deepEqual([reserve.mock.callCount(), ship.mock.callCount()], [2, 2]);
  });

  test("responds to a request with no gateway", async () => {
    const flow = newIdem({ token: env.IDEM_ANY_TOKEN }).flow(unique(), (run) => run.step("a", unique), { status: 201 });
    const ask = (tenant, headers = { "idempotency-key": "k" }, input = 1) => read(flow.respond({ headers }, input, { tenant }));
    const [first, again, other] = [await ask("a"), await ask("a"), await ask("b")];
    assert.deepEqual([first.status, first.replayed, again.status, again.replayed, again.body], [201, false, 201, true, first.body]);
    assert.notEqual(other.body, first.body);
    const refusals = [await ask(undefined), await ask({}), await ask("a", {}), await ask("a", undefined, 2)];
    assert.deepEqual(refusals.map(({ code }) => code), ["UNKNOWN_TENANT", "UNKNOWN_TENANT", "MISSING_IDEMPOTENCY_KEY", "PAYLOAD_MISMATCH"]);
  });

  test("tells the gateway what its answer means", async () => {
    const steps = async (run, input) => {
      if (input === "early") throw new Error("bug");
      return run.step("a", () => Promise.reject(input === "declined" ? new Declined("no") : new NotNow()));
    };
    const flow = idem.flow(unique(), steps);
    const serve = async (digit, input, served = flow) => {
      const id = digit.repeat(64);
      const { status, headers } = await served.serve(new Request("http://shop.test", { headers: { "Idempotency-Id": id } }), input);
      return [status, headers.get("Idempotency-Effect"), (await flow.reconcile({ id })).outcome];
    };
    assert.deepEqual(await serve("1", "declined"), [402, "final", "executed"]);
    assert.deepEqual(await serve("1", "changed"), [503, "unknown", "executed"]);
    assert.deepEqual(await serve("2", "unfinished"), [503, "unknown", "pending"]);
    assert.deepEqual(await serve("3", "early"), [500, "none", "no_effect"]);
    assert.deepEqual(await serve("4", "", newIdem({ token: "wrong" }).flow(flow.name, steps)), [503, "none", "no_effect"]);
    assert.deepEqual(await serve("?", "declined"), [400, "none", "no_effect"]);
  });
});

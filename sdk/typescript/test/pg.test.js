import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, describe, mock, test } from "node:test";

import { Declined } from "idem";
import { Effects } from "idem/pg";
import pg from "pg";

import { env, evictable, inner, link, newIdem, quiet, read, settled, signal, unique } from "./rig.js";

const { endsTransaction } = await inner("transaction.js");

// These tests have a schema of their own, since they blank rows.
const pool = new pg.Pool({ connectionString: env.DATABASE_URL, options: "-c search_path=own", max: 30 });
const effects = new Effects(pool, { onError: quiet });
await pool.query("CREATE SCHEMA own; CREATE TABLE own.ledger (id text); CREATE TABLE own.late (id text UNIQUE INITIALLY DEFERRED)");
await Promise.all([effects.createTable(), effects.createTable()]);
after(() => pool.end());

const newId = () => randomBytes(32).toString("hex");
const booked = async (id) => (await pool.query("SELECT FROM ledger WHERE id = $1", [id])).rowCount;
const insert = (tx, id) => tx.query("INSERT INTO ledger VALUES ($1)", [id]);

/** Serves an attempt that books its id and then calls respond. It returns the status or idem's code, the effect and the bookings. */
async function serve(id, respond, headers, database = effects) {
  const all = { "idempotency-id": id, "idempotency-fence": "5", "idempotency-fingerprint": "aa", "idempotency-fenced-by": "sqltx" };
  const answer = await read(database.serve({ headers: { ...all, ...headers } }, (tx) => insert(tx, id).then(() => respond(tx))));
  return [answer.code ?? answer.status, answer.headers.get("Idempotency-Effect"), await booked(id)];
}

const answering = (status, headers) => () => new Response("answer", { status, headers });
const paid = answering(201, { "Set-Cookie": "a=1", Location: "/1" });

describe("sqltx", { concurrency: true }, () => {
  test("runs the published statements", async () => {
    const page = readFileSync(env.SQLTX_DOCS, "utf8");
    for (const statement of Object.values(await inner("statements.js"))) assert.ok(page.includes(statement), statement);
  });

  test("commits only an answer that idem stores, and frees a key only for a route that names it", async () => {
    const unnamed = { "idempotency-fenced-by": undefined };
    for (const [respond, headers, want] of [
      [paid, {}, [201, "final", 1]],
      [answering(402), {}, [402, "final", 1]],
      [answering(404, { "Idempotency-Effect": "final" }), {}, [404, "final", 1]],
      [answering(404), {}, [404, "none", 0]],
      [answering(503), {}, [503, "none", 0]],
      [() => Promise.reject(new Error("bug")), {}, ["ROLLED_BACK", "none", 0]],
      [(tx) => tx.query("SELECT 1/0").catch(paid), {}, ["ROLLED_BACK", "none", 0]],
      [(tx) => tx.query("SELECT pg_terminate_backend(pg_backend_pid())").catch(paid), {}, ["ROLLED_BACK", "none", 0]],
      [(tx) => tx.query("INSERT INTO late VALUES ('a'), ('a')").then(paid), {}, ["OUTCOME_UNKNOWN", "unknown", 0]],
      [answering(402), unnamed, [402, null, 1]],
      [answering(404), unnamed, ["OUTCOME_UNKNOWN", "unknown", 0]],
      [paid, { "idempotency-fenced-by": "other" }, ["OUTCOME_UNKNOWN", "unknown", 0]],
      [paid, { "idempotency-id": undefined }, ["MISSING_IDEMPOTENCY_KEY", null, 0]],
    ]) {
      assert.deepEqual(await serve(newId(), respond, headers), want, String(respond));
    }
  });

  test("answers a later attempt from the row", async () => {
    const id = newId();
    await serve(id, paid);
    assert.deepEqual(await serve(id, answering(202), { "idempotency-fence": "10" }), [201, "final", 1]);
    assert.deepEqual(await serve(id, paid, { "idempotency-fence": "4" }), ["OUTCOME_UNKNOWN", "unknown", 1]);
    assert.deepEqual(await serve(id, paid, { "idempotency-fingerprint": "bb" }), ["PAYLOAD_MISMATCH", "none", 1]);
    assert.equal((await effects.reconcile({ id, fence: 6 })).outcome, "pending");
    const { body, headers } = await read((await effects.reconcile({ id, fence: 5 })).response);
    assert.deepEqual([body, headers.get("Location"), headers.get("Set-Cookie")], ["answer", "/1", null]);

    await pool.query("UPDATE idem_effects SET written_at = '2000-01-01' WHERE id = $1", [id]);
    assert.equal(await effects.blank(86400), 1);
    assert.deepEqual(await serve(id, paid), ["RESPONSE_NOT_KEPT", "none", 1]);
  });

  test("fences stalled work out at every isolation", async () => {
    for (const isolation of ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]) {
      const id = newId();
      const stalled = async () => {
        assert.deepEqual((await effects.reconcile({ id, fence: 5 })).fenced, true);
        return paid();
      };
      const [code, , bookings] = await serve(id, stalled, {}, new Effects(pool, { isolation, onError: quiet }));
      assert.deepEqual([code, bookings], [isolation === "READ COMMITTED" ? "OUTCOME_UNKNOWN" : "ROLLED_BACK", 0]);
      assert.deepEqual(await serve(id, paid, { "idempotency-fence": "10" }), [201, "final", 1]);
    }
  });

  test("lets no work end its transaction or outlive it", async () => {
    for (const text of ["COMMIT", " /* /* */ */ end", "SELECT 1;rollback;SELECT 2", "-- a\nABORT", "PREPARE TRANSACTION 'a'"]) {
      const id = newId();
      const ignoring = (tx) => tx.query({ text }).catch(() => insert(tx, id)).catch(quiet).then(paid);
      assert.deepEqual(await serve(id, ignoring), ["ROLLED_BACK", "none", 0], text);
    }
    for (const text of [
      "ROLLBACK TO a", "rollback work to savepoint a", "SELECT '; COMMIT', E'\\'; COMMIT', \"; end\" -- ; end", "DO $x$ BEGIN; END $x$",
      "SELECT CASE WHEN $1 THEN $2 END; SELECT commit",
    ]) assert.equal(endsTransaction(text), false, text);
    let kept;
    await serve(newId(), (tx) => paid((kept = tx)));
    await assert.rejects(kept.query("SELECT 1"), /has ended/);
  });

  test("rolls a step back for an error or a decline", async () => {
    const [id, errors] = [newId(), [new Error("deadlock"), new Declined("sold out")]];
    const work = (tx) => insert(tx, id).then(() => Promise.reject(errors.shift()));
    const flow = newIdem().flow(unique(), (run) => run.txStep("reserve", effects, work));
    await assert.rejects(flow.run("k", null), { code: "OUTCOME_UNKNOWN" });
    await assert.rejects(flow.run("k", null), { message: "sold out" });
    assert.equal(await booked(id), 0);
  });

  test("settles a step whose commit idem never heard of", async (t) => {
    const [id, name] = [newId(), unique()];
    const work = mock.fn(async (tx) => (await insert(tx, id)).rowCount);
    const steps = (run) => run.txStep("reserve", effects, work);
    const cut = newIdem({ url: await link(t, (call) => call === "steps/reserve/finish" && "drop"), patience: 0 });
    await assert.rejects(cut.flow(name, steps).run("k", null), { code: "OUTCOME_UNKNOWN" });
    assert.deepEqual([await newIdem().flow(name, steps).run("k", null), await booked(id), work.mock.callCount()], [1, 1, 1]);
  });

  test("fences out the step of a run that has stalled", async (t) => {
    const [id, name, stalled, released] = [newId(), unique(), signal(), signal()];
    const steps = (pause) => (run) => run.txStep("reserve", effects, (tx) => insert(tx, id).then(pause));
    const { client, evict } = await evictable(t);
    const first = client.flow(name, steps(() => (stalled.fire(), released))).run("k", null);
    await stalled.then(evict);
    const flow = newIdem().flow(name, steps(() => "second"));
    assert.equal(await settled(() => flow.run("k", null)), "second");
    released.fire();
    await assert.rejects(first, { code: "OUTCOME_UNKNOWN" });
    assert.equal(await booked(id), 1);
  });
});

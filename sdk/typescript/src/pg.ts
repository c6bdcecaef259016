import {
  type Answer, answerOf, type HasHeaders, jsonAnswer, maxKept, newAnswer, responseOf, stating, storedHeaders, toHeaders,
} from "./answer.js";
import { decode } from "./bytes.js";
import { IdemError, notKept, outcomeUnknown, problemOf, rolledBack } from "./errors.js";
import type { Question, Verdict } from "./handler.js";
import { judge } from "./policy.js";
import type { Database, Step, StepVerdict } from "./run.js";
import { unprotected } from "./scope.js";
import * as sql from "./statements.js";
import { CommitFailed, lend, type Pool, transact } from "./transaction.js";

export { schema } from "./statements.js";
export type { Pool };

/** The work's transaction. It has the pool's query, and no commit. */
export type Tx<P extends Pool> = Pick<P, "query">;

export interface EffectsOptions {
  /** The database's name, which routes give ("sqltx"). */
  name?: string;
  /** The default is the database's own. */
  isolation?: "READ COMMITTED" | "REPEATABLE READ" | "SERIALIZABLE";
  /** Gets the errors of serve's work. The default is console.error. */
  onError?: (error: unknown) => void;
}

interface Attempt {
  id: string;
  fence: bigint;
  fingerprint: string | null;
}

/** With no status a row is only a fence. With a status and no headers, its response is not kept. */
interface Row {
  fingerprint: string | null;
  fence: string | number | bigint;
  status: number | null;
  headers: string | null;
  body: Uint8Array | null;
}

/** How an attempt ended. With no_effect, answer is one that was rolled back, and refusal is what the row says to tell the caller. */
type Result =
  | { outcome: "executed"; answer: Answer }
  | { outcome: "no_effect" | "pending"; answer?: Answer; refusal?: IdemError; cause?: unknown };

/** Carries a result out of a transaction that must roll back. */
class Undo {
  constructor(readonly result: Result | undefined) {}
}

/** Commits each attempt's response together with its changes, so that a crash is settled from the database. */
export class Effects<P extends Pool> implements Database<Tx<P>> {
  readonly name: string;
  readonly #pool: P;
  readonly #begin: string;
  readonly #onError: (error: unknown) => void;

  /** pool must reach the primary. */
  constructor(pool: P, { name = "sqltx", isolation, onError = console.error }: EffectsOptions = {}) {
    this.name = name;
    this.#pool = pool;
    this.#begin = isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : "BEGIN";
    this.#onError = onError;
  }

  async createTable(): Promise<void> {
    // IF NOT EXISTS races with itself.
    await transact(this.#pool, "BEGIN", (client) => client.query(`SELECT pg_advisory_xact_lock(hashtext('idem_effects')); ${sql.schema}`));
  }

  /** Drops the responses that are older than some seconds, and returns how many. Give it at least the retention. */
  async blank(age: number): Promise<number> {
    if (!(age > 0)) throw new RangeError("blank needs an age in seconds");
    for (let total = 0; ; ) {
      const { rowCount } = await this.#pool.query(sql.blank, [age, 1000]);
      if (!rowCount) return total;
      total += rowCount;
    }
  }

  /**
   * Runs work in a transaction, and returns the response to send. work has no effect outside tx. An answer that idem stores
   * commits, even a 402. An error rolls back, and so does an answer that invites a retry, such as 404, 429 or 503.
   * It trusts the request's Idempotency- headers, so only the gateway or the middleware may reach it.
   */
  async serve(request: HasHeaders, work: (tx: Tx<P>) => Response | Promise<Response>): Promise<Response> {
    const headers = toHeaders(request.headers);
    const [id, fence, fencedBy] = [headers.get("Idempotency-Id"), headers.get("Idempotency-Fence"), headers.get("Idempotency-Fenced-By")];
    if (!id || !fence || !/^[0-9a-f]{64} [1-9]\d*$/.test(`${id} ${fence}`)) return responseOf(problemOf(unprotected()));
    const attempt = { id, fence: BigInt(fence), fingerprint: headers.get("Idempotency-Fingerprint") };
    const named = fencedBy === this.name;
    const result: Result = named || !fencedBy
      ? await this.#run(attempt, async (tx) => answerOf(await work(tx)))
      : { outcome: "pending", cause: new Error(`the route names "${fencedBy}", which would not see a commit in "${this.name}"`) };
    if (result.outcome === "executed") {
      // Elsewhere this may be a rerun, on which a refusal is the route's to judge.
      const isFinal = named || result.answer.status < 300 || judge(result.answer) !== "executed";
      return isFinal ? stating("final", result.answer) : responseOf(result.answer);
    }
    if (result.cause !== undefined) this.#onError(result.cause);
    // Only a route that names this database declares that the handler has no other effect.
    if (!named || result.outcome === "pending") return stating("unknown", problemOf(outcomeUnknown(id)));
    return stating("none", result.answer ?? problemOf(result.refusal ?? rolledBack(result.cause)));
  }

  /** Answers a question about an endpoint that has all its effects in serve, as `--sqltx` would. It is for createHandler. */
  async reconcile({ id, fence }: Question): Promise<Verdict> {
    const row = await this.#fence(id, BigInt(fence));
    if (row.status === null) return { outcome: "no_effect", fenced: true, reason: "its transaction can no longer commit" };
    const answer = answerIn(row);
    if (!answer) return { outcome: "pending", reason: "its transaction committed, and its response is not kept" };
    // A question has no fingerprint, so only the fence shows that the response is this request's.
    if (BigInt(row.fence) !== BigInt(fence)) return { outcome: "pending", reason: "another attempt with its key has committed" };
    return { outcome: "executed", response: stating("final", answer) };
  }

  /** It is for Run.txStep. */
  async runStep({ id, fence }: Step, work: (tx: Tx<P>) => Promise<string>): Promise<StepVerdict> {
    const result = await this.#run({ id, fence: BigInt(fence), fingerprint: null }, async (tx) => jsonAnswer(200, await work(tx)));
    if (result.outcome === "executed") return { outcome: "executed", json: decode(result.answer.body) };
    // After a refusal the row has some earlier commit, whose result can't be had.
    return result.refusal ? { outcome: "pending", cause: result.refusal } : result;
  }

  /** It is for Run.txStep. */
  async fenceStep({ id, fence }: Step): Promise<StepVerdict> {
    const row = await this.#fence(id, BigInt(fence));
    if (row.status === null) return { outcome: "no_effect", fenced: true };
    const answer = answerIn(row);
    return answer ? { outcome: "executed", json: decode(answer.body) } : { outcome: "pending", cause: notKept(id, row.status) };
  }

  async #run(attempt: Attempt, work: (tx: Tx<P>) => Promise<Answer>): Promise<Result> {
    const { id, fingerprint, fence } = attempt;
    try {
      // Only the write below decides. Looking first spares the work from meeting its own earlier changes, and failing on them.
      const found = await this.#read(id);
      if (found && (found.status !== null || BigInt(found.fence) >= fence)) return beaten(attempt, found);
      return await transact(this.#pool, this.#begin, async (client): Promise<Result> => {
        const answer = await lend(client, work);
        if (judge(answer) !== "executed") throw new Undo({ outcome: "no_effect", answer });
        const kept = answer.body.length > maxKept ? [null, null] : [JSON.stringify(storedHeaders(answer)), answer.body];
        // The row comes last, so that stalled work holds no lock against the reconciler.
        const { rowCount } = await client.query(sql.write, [id, fingerprint, String(fence), answer.status, ...kept]);
        if (rowCount !== 1) throw new Undo(undefined);
        return { outcome: "executed", answer };
      });
    } catch (cause) {
      if (!(cause instanceof Undo)) return { outcome: cause instanceof CommitFailed ? "pending" : "no_effect", cause };
      return cause.result ?? beaten(attempt, await this.#read(id).catch(() => undefined));
    }
  }

  /** Writes the row in an attempt's place, unless it has committed. The read is a new statement, to see a commit that it waited for. */
  async #fence(id: string, fence: bigint): Promise<Row> {
    await transact(this.#pool, "BEGIN ISOLATION LEVEL READ COMMITTED", async (client) => {
      await client.query(sql.guard);
      await client.query(sql.write, [id, null, String(fence), null, null, null]);
    });
    const row = await this.#read(id);
    if (!row) throw new Error("a row of idem_effects is missing just after its commit: the pool must reach only the primary");
    return row;
  }

  async #read(id: string): Promise<Row | undefined> {
    return (await this.#pool.query(sql.read, [id])).rows[0] as Row | undefined;
  }
}

function answerIn({ status, headers, body }: Row): Answer | undefined {
  return status === null || headers === null ? undefined : newAnswer(status, toHeaders(JSON.parse(headers)), body ?? new Uint8Array());
}

/** Returns the result of an attempt that another writer of the row came before. */
function beaten({ id, fence, fingerprint }: Attempt, row: Row | undefined): Result {
  // That this attempt had no effect is true, but a caller would take it for the payment's fate, which a later attempt decides.
  const fenced: Result = { outcome: "pending", cause: new Error("the attempt was fenced out") };
  if (!row || row.status === null) return fenced;
  if (fingerprint && row.fingerprint && row.fingerprint.toLowerCase() !== fingerprint.toLowerCase()) {
    const detail = "This key was first used with a different request, which has finished. Repeat that request exactly to get its result.";
    return { outcome: "no_effect", refusal: new IdemError("PAYLOAD_MISMATCH", detail, { id }) };
  }
  if (BigInt(row.fence) > fence) return fenced;
  try {
    const answer = answerIn(row);
    return answer ? { outcome: "executed", answer } : { outcome: "no_effect", refusal: notKept(id, row.status) };
  } catch (cause) {
    return { outcome: "pending", cause }; // It has committed, and its row is unreadable.
  }
}

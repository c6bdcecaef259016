// Payloads and results as they are stored, which is as Go's and Python's flows store them.
import { type Answer, jsonAnswer } from "./answer.js";
import { decode } from "./bytes.js";
import { Declined } from "./errors.js";

/** T once it has been through JSON. A first call gets its result in this form too, so that it is the same as a later call's. */
export type Stored<T> = unknown extends T ? T
  : T extends { toJSON(): infer Json } ? Json
  : T extends void ? null
  : T extends object ? { [Name in keyof T]: Stored<Exclude<T[Name], undefined>> }
  : T;

/** idem refuses half a surrogate pair, which slice leaves of an emoji, and a result must not be lost for it. */
const wellFormed = (value: unknown): unknown => (typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value);

export const toJson = (value: unknown): string => JSON.stringify(value ?? null, (_, member) => wellFormed(member));

/** Returns a payload as JSON has it. It refuses what JSON would drop, since two different payloads would then be taken for one. */
export function payloadOf(payload: unknown): unknown {
  const json = JSON.stringify(payload ?? null, (name, member) => {
    const kind = Object.prototype.toString.call(member).slice("[object ".length, -1);
    const isKept = ["Object", "Array", "String", "Boolean", "Null", "Undefined"].includes(kind) || Number.isFinite(member);
    if (!isKept && !(ArrayBuffer.isView(member) && kind !== "DataView")) {
      throw new TypeError(`${name || "the payload"} is a ${kind} that JSON can't hold`);
    }
    return wellFormed(member);
  });
  return JSON.parse(json);
}

export const declineJson = ({ code, message, status }: Declined): string =>
  toJson({ error: { code, message, status: status === 402 ? undefined : status } });

/** Reads what declineJson wrote, or what an operator gave in its place. */
export function declineOf(stored: unknown, status?: number): Declined {
  const error = (stored as { error?: { code?: string; message?: unknown; status?: number } } | null)?.error;
  if (typeof error?.message === "string") return new Declined(error.message, { code: error.code, status: status ?? error.status });
  return new Declined(typeof stored === "string" ? stored : toJson(stored), { status });
}

/** Calls work, and returns its result or its decline as an answer. It throws any other error. */
export async function answerFrom(work: () => unknown, status = 200): Promise<Answer> {
  try {
    return jsonAnswer(status, toJson(await work()));
  } catch (error) {
    if (error instanceof Declined) return jsonAnswer(error.status, declineJson(error));
    throw error;
  }
}

/** Returns the result in a stored answer, or throws its decline. */
export function resultOf<T>({ status, body }: Answer): Stored<T> {
  let value: unknown = decode(body);
  try {
    value = JSON.parse((value as string) || "null");
  } catch {
    // An operator's verdict may be plain text.
  }
  if (status >= 400) throw declineOf(value, status);
  return value as Stored<T>;
}

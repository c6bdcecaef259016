// What the tests share. test/sdk/typescript_test.go installs the package beside them, and starts idem and PostgreSQL.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { Idem } from "idem";

export const { env } = process;
export const unique = () => crypto.randomUUID();
export const quiet = () => {};

/** Imports a module that the package does not export. */
export const inner = (name) => import(new URL(name, import.meta.resolve("idem")));

export const newIdem = (options) => new Idem({ url: env.IDEM_URL, token: env.IDEM_TOKEN, onError: quiet, ...options });

/** Returns a promise with a method that resolves it. */
export function signal() {
  let fire;
  return Object.assign(new Promise((resolve) => (fire = resolve)), { fire });
}

/** Returns the first truthy value that check gives. The test's process has the time limit. */
export async function until(check) {
  for (;;) {
    const value = await check();
    if (value) return value;
    await sleep(25);
  }
}

export const untilState = (idem, name, state) => until(async () => (await idem.status(name)).state === state);

/** Calls until the outcome is no longer being settled. */
export const settled = (call) =>
  until(() => call().catch((error) => (["OUTCOME_UNKNOWN", "REQUEST_IN_FLIGHT"].includes(error.code) ? undefined : Promise.reject(error))));

/** Serves on loopback until the test ends, and returns the URL. */
export async function listen(t, handler, port = 0) {
  const server = createServer({ keepAliveTimeout: 0 }, handler).listen(port, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * Returns the URL of a proxy for the key API. fault gets each call's path after the id, such as "claims" or "steps/a/finish", its
 * body and a promise of its answer. It returns "drop" to lose the call, "lose" to lose its answer, or a promise to hold the answer for.
 */
export function link(t, fault) {
  return listen(t, async (req, res) => {
    const body = await text(req).catch(() => "");
    const answered = signal();
    const fate = fault(req.url.replace(/^\/v1\/(claims\/\w+\/)?|\?.*/g, ""), body, answered);
    if (fate === "drop") return res.destroy();
    const headers = { Authorization: req.headers.authorization };
    const answer = await fetch(env.IDEM_URL + req.url, { method: req.method, headers, body: body || undefined });
    const bytes = await answer.text();
    answered.fire(bytes);
    return (await fate) === "lose" ? res.destroy() : res.writeHead(answer.status).end(bytes);
  });
}

/** Returns a client, and a function that takes its latest claim away, as a lapse would but with no race against a clock. */
export async function evictable(t) {
  let latest;
  const url = await link(t, (call, body, answer) => void (call === "claims" && (latest = { body, answer })));
  async function evict() {
    const [{ token }, { id }] = [JSON.parse(latest.body), JSON.parse(await latest.answer)];
    const body = JSON.stringify({ token, outcome: "pending" });
    await post(`${env.IDEM_URL}/v1/claims/${id}/finish`, "", { headers: { Authorization: `Bearer ${env.IDEM_TOKEN}` }, body });
  }
  return { client: newIdem({ url }), evict };
}

/** Is once for a claim so short that it may lapse before its work starts, if the machine is busy. It then takes another key. */
export async function onceStarted(idem, options, work) {
  for (let started = false; ; ) {
    const call = { endpoint: "charge", key: unique(), payload: null, ...options };
    try {
      return { call, result: await idem.once(call, (attempt) => (started = true) && work(attempt, call)) };
    } catch (error) {
      if (started) throw error;
    }
  }
}

export const aborted = (signal) => signal.aborted || once(signal, "abort");

/** A fault that loses the answer to the first copy of every call. */
export function loseEachOnce() {
  const seen = new Set();
  return (call, body) => !seen.has(call + body) && seen.add(call + body) && "lose";
}

export async function read(pending) {
  const response = await pending;
  const { status, headers } = response;
  const body = await response.text();
  const code = headers.get("Content-Type") === "application/problem+json" ? JSON.parse(body).code : undefined;
  return { status, headers, body, code, replayed: headers.get("Idempotent-Replayed") === "true" };
}

export const post = (url, key, { headers, ...init } = {}) =>
  read(fetch(url, {
    method: "POST", body: '{"amount": 500}', redirect: "manual", ...init,
    headers: { Authorization: "alice", "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }), ...headers },
  }));

import { answerOf, jsonAnswer, responseOf, toWire } from "./answer.js";
import { decode, membersOf, readUpTo } from "./bytes.js";
import type { State } from "./outcome.js";
import { judge } from "./policy.js";
import { cleanPath } from "./scope.js";
import { isSigned, parseSecret } from "./signature.js";

interface About {
  /** What the work got as its id, or as Idempotency-Id. */
  id: string;
  key: string;
  tenant: string;
  endpoint: string;
  fence: number;
  labels?: Record<string, string> | null;
  status?: number;
}

/** idem's question about a dead letter. */
export interface Question extends About {
  started_at: string;
  cause: string;
}

/** Something that has happened to a key. It comes at least once, and in any order. */
export interface IdemEvent extends About {
  event_id: string;
  type: "dead_letter" | "verdict" | "late_result" | "conflict" | "flow_end";
  at: string;
  state: State;
  flow?: string;
}

/** fenced promises that the attempt can no longer take effect, and skips the waiting rule. */
export type Verdict =
  | { outcome: "executed"; response: Response; reason?: string }
  | { outcome: "no_effect"; fenced?: boolean; reason?: string }
  | { outcome: "pending"; reason?: string };

/** Finds out how an attempt ended. If it can't look, it must throw or answer pending. */
export type Lookup = (question: Question) => Verdict | Promise<Verdict>;

export interface HandlerOptions {
  /** The secret that idem signs with. */
  secret: string | undefined;
  /** Has a function, a Flow or an Effects for each endpoint, such as "POST /carts/{id}/pay". */
  endpoints?: Record<string, Lookup | { reconcile: Lookup }>;
  /** Gets each event. If it throws, idem sends the event again. */
  onEvent?: (event: IdemEvent) => unknown;
  /** Gets the errors of those functions. The default is console.error. */
  onError?: (error: unknown) => void;
}

const maxMessage = 1 << 20;

/** Returns the route handler for the URLs of `--reconcile` and `--events`. */
export function createHandler(options: HandlerOptions): (request: Request) => Promise<Response> {
  const { onEvent, onError = console.error } = options;
  const secret = parseSecret(options.secret);
  // A pattern with fewer wildcards is the more specific.
  const endpoints = Object.entries(options.endpoints ?? {}).sort(([a], [b]) => a.split("{").length - b.split("{").length);
  const empty = (status: number): Response => new Response(null, { status });

  async function answer(question: Question): Promise<object> {
    const [, source] = endpoints.find(([pattern]) => matches(pattern, question.endpoint)) ?? [];
    // A look-up in the wrong place would find nothing, and free a key that has charged.
    if (!source) return { outcome: "pending", reason: "the app has no look-up for this endpoint" };
    try {
      return await wireOf(await (typeof source === "function" ? source(question) : source.reconcile(question)));
    } catch (error) {
      onError(error);
      return { outcome: "pending", reason: "the app's look-up failed" };
    }
  }

  return async (request) => {
    const body = await readUpTo(request.body, maxMessage);
    if (!body) return empty(413);
    if (!(await isSigned(secret, request.headers, body))) return empty(401);
    const message = membersOf(decode(body));
    if (typeof message.id !== "string" || typeof message.endpoint !== "string") return empty(400);
    if (message.type === undefined) return responseOf(jsonAnswer(200, JSON.stringify(await answer(message as unknown as Question))));
    try {
      await onEvent?.(message as unknown as IdemEvent);
      return empty(204);
    } catch (error) {
      onError(error);
      return empty(500);
    }
  };
}

async function wireOf(verdict: Verdict): Promise<object> {
  if (verdict?.outcome === "no_effect" || verdict?.outcome === "pending") return verdict;
  if (verdict?.outcome !== "executed") throw new TypeError("a look-up returns an object whose outcome is executed, no_effect or pending");
  const answer = await answerOf(verdict.response);
  // A provider's 500 or 404 that was passed on unread would become the payment's answer for good.
  if (judge(answer) !== "executed") throw new TypeError(`a ${answer.status} is final only with Idempotency-Effect: final`);
  return { outcome: "executed", reason: verdict.reason, ...toWire(answer) };
}

/** An HTTP endpoint is its method, its path and then its scope headers, which don't count. Any other must be equal. */
function matches(pattern: string, endpoint: string): boolean {
  const [wanted, asked] = [/^([A-Z]+) (\/\S*)$/.exec(pattern), /^([A-Z]+) (\/\S*)(?: [\w-]+=\S*)*$/.exec(endpoint)];
  if (!wanted || !asked || wanted[1] !== asked[1]) return pattern === endpoint;
  const [parts = [], segments = []] = [wanted, asked].map(([, , path = ""]) => cleanPath(path).split("/"));
  const fits = (part: string, i: number): boolean => part === segments[i] || (/^%7B\w+%7D$/.test(part) && segments[i] !== "");
  return parts.length === segments.length && parts.every(fits);
}

// Calls the admin port, and keeps the token.

/**
 * @typedef {{name: string, role: "viewer" | "operator"}} User
 * @typedef {{user: User, params: URLSearchParams, left: AbortSignal, reload: () => void}} Visit
 * @typedef {{kind: string, at: string, fence?: string, step?: string, state?: string, status?: number, reason?: string, by?: string, authenticated?: string, has_response?: boolean}} Moment
 * @typedef {object} KeyRecord
 * @property {string} id
 * @property {"FREE" | "PROCESSING" | "IN_DOUBT" | "COMPLETED" | "FAILED" | "CANCELLED"} state
 * @property {string} fence
 * @property {string} fingerprint
 * @property {string} [key]
 * @property {string} [tenant]
 * @property {string} [endpoint]
 * @property {Record<string, string>} [labels]
 * @property {number} [status]
 * @property {string} [started_at]
 * @property {string} [doubted_at]
 * @property {string} [finished_at]
 * @property {string} [cause]
 * @property {string} [reconciler]
 * @property {string} [pending_reason]
 * @property {string} [waiting_for]
 * @property {string} [waiting_until]
 * @property {string} [flow]
 * @property {string} [resume_at]
 * @property {string} [stuck_at]
 * @property {boolean} [steps_lost]
 * @property {{name: string, step_id: string, state: string, begun_at: string, ended_at?: string, reason?: string}[]} [steps]
 * @property {boolean} has_response
 * @property {string} [response_missing]
 * @property {boolean} [erased]
 * @property {Moment[]} timeline
 */

const tokenName = "idem-token";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message: string, too_early?: boolean}} body
   */
  constructor(status, body) {
    super(body.message);
    this.status = status;
    this.tooEarly = body.too_early ?? false;
  }
}

export function token() {
  return sessionStorage.getItem(tokenName) ?? localStorage.getItem(tokenName);
}

/**
 * A typed token is kept for this tab only. One from a sign-in link can't be typed
 * again and dies with the process, so other tabs may share it.
 * @param {string} value
 * @param {Storage} storage
 */
export function signIn(value, storage) {
  signOut();
  storage.setItem(tokenName, value);
}

export function signOut() {
  sessionStorage.removeItem(tokenName);
  localStorage.removeItem(tokenName);
}

/**
 * GETs, or with a body POSTs.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token() ?? ""}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("This instance does not answer.");
  });
  if (response.ok) return response.json();
  throw new Refusal(response.status, await response.json().catch(() => ({ message: `The server answered ${response.status}.` })));
}

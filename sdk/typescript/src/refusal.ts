import type { Api } from "./api.js";
import { IdemError, rolledBack, unavailable } from "./errors.js";

/** Refuses a request whose sender the app could not name. */
class Stranger extends IdemError {
  constructor() {
    super("UNKNOWN_TENANT", "The request does not say who sent it. Send it again with valid credentials and the same key.");
  }
}

/** Returns the name of a request's tenant. An object would be the same text for every caller, so it is refused like no name. */
export function checkTenant(tenant: unknown): string {
  if ((typeof tenant === "string" && tenant !== "") || Number.isSafeInteger(tenant)) return String(tenant);
  throw new Stranger();
}

/** Returns what to tell an HTTP caller about an error, and reports one that the app's owner should know of. No other error follows work. */
export function refusalOf(api: Api, error: unknown): IdemError {
  let refusal = error instanceof IdemError ? error : rolledBack(error);
  // The key API's 401 is about the app's bearer token, and not about the caller's credentials.
  if (refusal.code === "UNKNOWN_TENANT" && !(refusal instanceof Stranger)) refusal = unavailable(refusal);
  if (refusal.cause !== undefined) api.report(refusal);
  return refusal;
}

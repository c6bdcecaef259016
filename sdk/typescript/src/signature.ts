import { concat, encode, fromBase64 } from "./bytes.js";

/** How far a message's time may be from this clock, in seconds. */
const tolerance = 300;

/** Returns the key in a Standard Webhooks secret. */
export function parseSecret(secret: string | undefined): Uint8Array {
  const text = (secret ?? "").replace(/\s/g, "").replace(/^whsec_/, "");
  if (!/^[A-Za-z0-9+/]{2,}={0,2}$/.test(text)) throw new TypeError("the handler needs the secret that idem signs with, which is base64");
  return fromBase64(text);
}

/** Checks a message's signature and time. */
export async function isSigned(secret: Uint8Array, headers: Headers, body: Uint8Array): Promise<boolean> {
  const [id, timestamp] = [headers.get("webhook-id"), headers.get("webhook-timestamp")];
  if (!id || !(Math.abs(Date.now() / 1000 - Number(timestamp)) <= tolerance)) return false;
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  const message = concat([encode(`${id}.${timestamp}.`), body]);
  for (const [, signature = ""] of (headers.get("webhook-signature") ?? "").matchAll(/(?:^| )v1,([A-Za-z0-9+/]{43}=)(?= |$)/g)) {
    if (await crypto.subtle.verify("HMAC", key, fromBase64(signature), message)) return true;
  }
  return false;
}

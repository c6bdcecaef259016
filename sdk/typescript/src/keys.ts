import { concat, encode, sha256 } from "./bytes.js";

/**
 * Returns the key of one payment, computed from data that you already store, so that it is the
 * same after a crash. Raise attempt only after the outcome "failed".
 */
export async function deriveKey(user: string, cart: string, attempt: number | bigint): Promise<string> {
  // A missing value or half a surrogate pair would be encoded like some other, and two payments would share a key.
  if ([user, cart].some((part) => typeof part !== "string" || /\p{Surrogate}/u.test(part))) {
    throw new TypeError("deriveKey needs the user and the cart as well-formed strings");
  }
  if (!(typeof attempt === "bigint" || Number.isSafeInteger(attempt)) || attempt < 0 || attempt >= 2n ** 64n) {
    throw new RangeError("deriveKey needs the attempt as a whole number from 0");
  }
  const parts = ["idem-key-v1", user, cart].map(encode);
  return sha256(concat([...parts.flatMap((part) => [uint64(part.length), part]), uint64(attempt)]));
}

function uint64(value: number | bigint): Uint8Array {
  const bytes = new Uint8Array(8);
  new DataView(bytes.buffer).setBigUint64(0, BigInt(value));
  return bytes;
}

/** Returns a random key. Store it before the first send. */
export const newKey = (): string => crypto.randomUUID();

/** The random key of one payment, which is kept until its answer is final. */
export interface StoredKey {
  readonly key: string;
  /** The key was there before, so it may have been sent. */
  readonly resumed: boolean;
  /** Forgets the key, so that the name starts another payment. Store the final answer first. */
  remove(): Promise<void>;
}

/** Returns the key that this browser keeps under a name, or makes one. Tabs that race get the same key. */
export async function openStoredKey(name: string): Promise<StoredKey> {
  const fresh = newKey();
  const found = await withStored(name, (stored, keys) => stored ?? keys.add(fresh, name));
  const key = found ?? fresh;
  // A tab that is late must not remove the key of the next payment.
  const remove = async (): Promise<void> => void (await withStored(name, (stored, keys) => stored === key && keys.delete(name)));
  return { key, resumed: found !== undefined, remove };
}

/** Reads a name's key and calls change, in one durable transaction. localStorage has none between tabs. */
function withStored(name: string, change: (stored: string | undefined, keys: IDBObjectStore) => unknown): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("idem", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("keys");
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => resolve(transact(opening.result));
  });

  function transact(database: IDBDatabase): Promise<string | undefined> {
    return new Promise<string | undefined>((resolve, reject) => {
      const transaction = database.transaction("keys", "readwrite", { durability: "strict" });
      const keys = transaction.objectStore("keys");
      const reading: IDBRequest<string | undefined> = keys.get(name);
      reading.onsuccess = () => change(reading.result, keys);
      transaction.oncomplete = () => resolve(reading.result);
      transaction.onabort = () => reject(transaction.error);
    }).finally(() => database.close());
  }
}

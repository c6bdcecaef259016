import { link, open, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { platform } from "node:process";

import { newKey, type StoredKey } from "./keys.js";

/**
 * Returns the key in a file, or makes one. A new key is on stable storage before it is returned,
 * and processes that race get the same key. A damaged file is an error, and never a new key.
 * The directory must exist, on a file system with hard links.
 */
export async function openKeyFile(path: string): Promise<StoredKey> {
  const fresh = newKey();
  const content = await readFile(path, "utf8").catch(async (error) => {
    if (codeOf(error) !== "ENOENT") throw error;
    await createWhole(path, `${fresh}\n`);
    return readFile(path, "utf8");
  });
  await syncDirectory(path); // Another process's file may not have been synced yet.
  const key = content.trim(); // This also drops what an editor adds: a BOM and CRLF.
  if (!/^[!-~]{1,255}$/.test(key)) throw new Error(`${path} holds no key: find out whether its payment was made before you delete it`);
  const remove = async (): Promise<void> => {
    await rm(path, { force: true });
    await syncDirectory(path);
  };
  return { key, resumed: key !== fresh, remove };
}

const codeOf = (error: unknown): unknown => (error as { code?: unknown }).code;

/** Makes the file appear complete or not at all. It links, because a rename would replace the key of a process that won the race. */
async function createWhole(path: string, content: string): Promise<void> {
  const temporary = join(dirname(path), `.idem-key-${newKey()}`);
  const file = await open(temporary, "wx", 0o600);
  try {
    await file.writeFile(content);
    await file.sync();
    await link(temporary, path);
  } catch (error) {
    if (codeOf(error) !== "EEXIST") throw error;
  } finally {
    await file.close();
    await rm(temporary, { force: true });
  }
}

async function syncDirectory(path: string): Promise<void> {
  if (platform === "win32") return; // It cannot sync a directory.
  const directory = await open(dirname(path), "r");
  await directory.sync().finally(() => directory.close());
}

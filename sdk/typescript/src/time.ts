/** setTimeout fires at once for a delay that it can't hold. */
const delayOf = (seconds: number): number => Math.min(Math.max(seconds * 1000, 0), 2 ** 31 - 1);

/** Resolves after a time, or as soon as signal is aborted. In the background, it does not keep a Node process alive. */
export function sleep(seconds: number, signal?: AbortSignal, background = false): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : delayOf(seconds));
    if (background) (timer as { unref?: () => void }).unref?.();
    signal?.addEventListener("abort", wake);
  });
}

/** Reads a monotonic clock, in seconds. */
export const now = (): number => performance.now() / 1000;

/** Returns the pause after a number of failed tries. It doubles up to most, with jitter. */
export function backoff(failures: number, least: number, most: number): number {
  return Math.min(least * 2 ** (failures - 1), most) * (0.75 + Math.random() / 2);
}

/** Calls work with a signal that is aborted after a time, or when outer is. */
export async function within<T>(seconds: number, outer: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const follow = (): void => controller.abort(outer?.reason);
  const expire = (): void => controller.abort(new DOMException("The time is over.", "TimeoutError"));
  const timer = setTimeout(expire, delayOf(seconds));
  if (outer?.aborted) follow();
  outer?.addEventListener("abort", follow);
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    outer?.removeEventListener("abort", follow);
  }
}

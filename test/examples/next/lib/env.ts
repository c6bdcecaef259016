declare const process: { env: Record<string, string | undefined> };

/** Returns an environment variable, which must be set unless it has a fallback. */
export function env(name: string, fallback?: string): string {
  const value = process.env[name] || fallback;
  if (value === undefined) throw new Error(`set ${name}`);
  return value;
}

/** The part of a node-postgres client that this package uses. */
export interface Client {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[]; rowCount: number | null }>;
  release(destroy?: boolean): void;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
}

/** A node-postgres Pool. */
export interface Pool {
  connect(): Promise<Client>;
  query: Client["query"];
}

/** The commit failed, perhaps after taking effect. */
export class CommitFailed extends Error {
  override readonly name = "CommitFailed";
}

/** Runs body in a transaction. After any error but CommitFailed, nothing was committed. */
export async function transact<T>(pool: Pool, begin: string, body: (client: Client) => Promise<T>): Promise<T> {
  const client = await pool.connect();
  let broken = false;
  const spoil = (): void => void (broken = true);
  client.on("error", spoil); // With no listener, a lost connection would end the process.
  try {
    await client.query(begin);
    const result = await body(client);
    await client.query("COMMIT").catch((cause) => Promise.reject(new CommitFailed("the commit failed", { cause })));
    return result;
  } catch (error) {
    await client.query("ROLLBACK").catch(spoil);
    throw error;
  } finally {
    if (!broken) client.off("error", spoil);
    client.release(broken);
  }
}

/**
 * Lends a transaction to work. A commit without the row would be taken for "no effect", and after a rollback each statement
 * would commit by itself. So a statement that ends the transaction is refused, and fails the work even if it catches the error.
 */
export async function lend<T, Tx>(client: Client, work: (tx: Tx) => T | Promise<T>): Promise<T> {
  let refusal: Error | undefined;
  const query = (statement: string | { text?: string }, ...rest: unknown[]): unknown => {
    if (endsTransaction(typeof statement === "string" ? statement : statement.text ?? "")) {
      refusal ??= new Error("the work may not end its transaction: return to commit, and throw to roll back");
    }
    return refusal ? Promise.reject(refusal) : Reflect.apply(client.query, client, [statement, ...rest]);
  };
  try {
    const result = await work({ query } as Tx);
    if (refusal) throw refusal;
    return result;
  } finally {
    refusal = new Error("the transaction has ended: await each query"); // Its connection may be another request's by now.
  }
}

/** A comment's start, a string, a dollar-quoted string, a quoted name, a word, or any other character. */
const token = /--[^\r\n]*|\/\*|e'(?:[^'\\]|\\[^]|'')*'|'[^']*'|(\$(?:[\p{L}_][\p{L}\d_]*)?\$)[^]*?\1|"[^"]*"|[\p{L}_][\p{L}\d_$]*|\S/giu;

export function endsTransaction(sql: string): boolean {
  const words: string[] = [];
  token.lastIndex = 0;
  for (let found; (found = token.exec(sql)); ) {
    const [text = ""] = found;
    if (text === "/*") token.lastIndex = endOfComment(sql, token.lastIndex);
    else if (!text.startsWith("--")) words.push(/^(\w+|;)$/.test(text) ? text : "?");
  }
  return /(^|; )(commit|end|abort|prepare transaction|rollback(?!( work| transaction)? to\b))( |$)/i.test(words.join(" "));
}

/** PostgreSQL's comments nest. */
function endOfComment(sql: string, from: number): number {
  const mark = /\/\*|\*\//g;
  mark.lastIndex = from;
  for (let depth = 1, found; (found = mark.exec(sql)); ) {
    depth += found[0] === "/*" ? 1 : -1;
    if (depth === 0) return mark.lastIndex;
  }
  return sql.length;
}

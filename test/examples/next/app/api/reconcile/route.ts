import { signed } from "../../../lib/idem";
import { created, findCharges } from "../../../lib/provider";

/** idem asks here about each claim whose function died. A thrown error counts as pending. */
export async function POST(request: Request): Promise<Response> {
  const body = await request.text();
  if (!(await signed(request.headers, body))) return new Response(null, { status: 401 });

  const [charge] = await findCharges((JSON.parse(body) as { id: string }).id);
  return new Response(JSON.stringify(charge ? { outcome: "executed", ...created(charge) } : { outcome: "no_effect" }));
}

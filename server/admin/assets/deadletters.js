// Lists the attempts whose outcome is unknown, by age and cause.

import { call } from "./api.js";
import { age, code, count, fill, h, linkTo, panel, table, visible } from "./dom.js";

/** @typedef {{name: string, count: number}} Group */

/**
 * @param {HTMLElement} page
 * @param {import("./api.js").Visit} visit
 */
export async function deadLettersPage(page, { params, reload }) {
  const cause = params.get("cause") ?? "";
  /** @type {{counted_at?: string, total: number, matching: number, by_age: Group[], by_cause: Group[], oldest: import("./api.js").KeyRecord[]}} */
  const list = await call(`dead-letters?${new URLSearchParams({ cause })}`);
  const title = h("div", { className: "title" },
    h("h1", {}, `${count(list.total)} dead letter${list.total === 1 ? "" : "s"}`), h("button", { onclick: reload }, "Refresh"));
  if (list.total === 0) return fill(page, title, h("p", { className: "notice good" }, "Every attempt's outcome is known."));

  /** @type {(groups: Group[], label: (name: string) => import("./dom.js").Child) => HTMLElement} */
  const tally = (groups, label) => h("div", { className: "tally" }, ...groups.flatMap((group) => [
    h("span", {}, label(group.name)), h("meter", { max: list.total, value: group.count }), h("b", {}, count(group.count))]));
  fill(page, title,
    h("p", { className: "muted" }, "Each of these may have taken effect. Its retries are refused until a reconciler or an operator settles it.",
      list.counted_at && ` These figures were counted ${age(list.counted_at)} ago.`),
    h("div", { className: "columns" },
      panel("By age", tally(list.by_age, (name) => name)),
      panel("By cause", tally(list.by_cause, (name) => h("a", { href: linkTo("dead-letters", { cause: name }) }, visible(name))))),
    panel(list.matching > list.oldest.length ? `The oldest ${list.oldest.length} of ${count(list.matching)}` : "Oldest first",
      cause && h("p", {}, `Only: ${visible(cause)}. `, h("a", { href: "#/dead-letters" }, "Show all")),
      table(["Key", "Age", "Endpoint", "Tenant", "Cause", "Reconciler"], list.oldest.map((record) => [
        h("a", { href: linkTo("keys", { q: record.id }) }, code(record.key ?? "")),
        h("span", { className: "nowrap" }, age(record.started_at ?? "")),
        code(record.endpoint ?? ""), code(record.tenant ?? ""), visible(record.cause ?? ""), record.reconciler || "none"])),
      h("p", { className: "muted" }, "Open a key to settle it. To settle many, use ", code("idem keys resolve --from FILE"), " or ", code("idem keys reconcile"), ".")));
}

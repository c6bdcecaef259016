// Lists the attempts whose outcome is unknown, a page at a time.

import { call } from "./api.js";
import { age, code, count, fill, h, labelled, linkTo, panel, problem, table, visible } from "./dom.js";
import { labelsOf } from "./labels.js";
import { settleSelection } from "./selection.js";

/**
 * @typedef {import("./api.js").KeyRecord} KeyRecord
 * @typedef {import("./api.js").Visit} Visit
 * @typedef {{name: string, count: number}} Group
 * @typedef {{counted_at?: string, total: number, by_age: Group[], by_cause: Group[], letters: KeyRecord[], selected: number | null, next: string, searched: number}} Page
 */

const pageSize = 50;
/** Among many, one call looks at only some. A short page goes on asking for this many milliseconds. */
const patience = 3000;
const shownCauses = 5;
const filterNames = ["label", "cause", "tenant", "endpoint", "since", "until"];

/**
 * @param {HTMLElement} page
 * @param {Visit} visit
 */
export async function deadLettersPage(page, visit) {
  const filter = Object.fromEntries([...visit.params].filter(([name, value]) => filterNames.includes(name) && value));
  /** @type {Page} */
  let list;
  try {
    list = await load(filter, visit);
  } catch (error) {
    return fill(page, h("h1", {}, "Dead letters"), h("section", { className: "panel" }, filterForm(filter, [], visit), problem(error)));
  }
  const title = h("div", { className: "title" },
    h("h1", {}, `${count(list.total)} dead letter${list.total === 1 ? "" : "s"}`), h("button", { onclick: visit.reload }, "Refresh"));
  if (list.total === 0) return fill(page, title, h("p", { className: "notice good" }, "Every attempt's outcome is known."));

  /** @type {(groups: Group[], label: (name: string) => import("./dom.js").Child) => HTMLElement} */
  const tally = (groups, label) => h("div", { className: "tally" }, ...groups.flatMap((group) => [
    h("span", {}, label(group.name)), h("meter", { max: list.total, value: group.count }), h("b", {}, count(group.count))]));
  fill(page, title,
    h("p", { className: "muted" }, "Each of these may have taken effect. Its retries are refused until a reconciler or an operator settles it.",
      list.counted_at && ` These figures were counted ${age(list.counted_at)} ago.`),
    h("div", { className: "columns" },
      panel("By age", tally(list.by_age, (name) => name)),
      panel(list.by_cause.length > shownCauses ? "Most common causes" : "By cause",
        tally(list.by_cause.slice(0, shownCauses), (cause) => h("a", { href: linkTo("dead-letters", { ...filter, cause }) }, visible(cause))))),
    h("section", { className: "panel" }, filterForm(filter, list.by_cause, visit), ...letters(list, filter, visit), pages(list, filter, visit)),
    h("p", { className: "muted" }, "To give many their own answers, use ", code("idem keys resolve --from FILE.csv"), " or ", code("idem keys reconcile"), "."));
}

/**
 * @param {Record<string, string>} filter
 * @param {Visit} visit
 */
async function load(filter, { params, left }) {
  /** @type {(from: string, limit: number) => Promise<Page>} */
  const get = (from, limit) => call(`dead-letters?${new URLSearchParams({ ...filter, from, limit: String(limit) })}`);
  const giveUp = performance.now() + patience;
  let list = await get(params.get("from") ?? "", pageSize);
  while (list.next && list.letters.length < pageSize && performance.now() < giveUp && !left.aborted) {
    const more = await get(list.next, pageSize - list.letters.length);
    list = { ...more, letters: [...list.letters, ...more.letters] };
  }
  return list;
}

/**
 * @param {Record<string, string>} filter
 * @param {Group[]} causes
 * @param {Visit} visit
 */
function filterForm(filter, causes, visit) {
  /** @type {(name: string, properties: Partial<HTMLInputElement>) => HTMLInputElement} */
  const input = (name, properties) => h("input", { name, value: filter[name] ?? "", spellcheck: false, autocapitalize: "off", ...properties });
  const names = new Set([...causes.map((group) => group.name), ...filter.cause ? [filter.cause] : []]);
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => [name, name === "cause" ? String(value) : String(value).trim()]);
    const link = linkTo("dead-letters", Object.fromEntries(typed.filter(([, value]) => value)));
    if (link === location.hash) visit.reload();
    else location.hash = link;
  };
  /** @type {HTMLFormElement} */
  const form = h("form", { className: "filters", onsubmit },
    labelled("Label", input("label", { placeholder: "order=1042" })),
    labelled("Cause", h("select", { name: "cause" }, h("option", { value: "" }, "any"),
      ...[...names].map((name) => h("option", { value: name, selected: name === filter.cause }, visible(name))))),
    labelled("Tenant", input("tenant", {})),
    labelled("Endpoint", input("endpoint", { placeholder: "POST /v1/charges" })),
    labelled("Started from (UTC)", input("since", { type: "datetime-local" })),
    labelled("Started before (UTC)", input("until", { type: "datetime-local" })),
    h("div", { className: "apply" }, h("button", {}, "Filter"), Object.keys(filter).length > 0 && h("a", { href: "#/dead-letters" }, "Show all")));
  return form;
}

/**
 * @param {Page} list
 * @param {Record<string, string>} filter
 * @param {Visit} visit
 */
function letters(list, filter, visit) {
  if (list.letters.length === 0) {
    const text = list.next ? "None yet in the part that was searched." : visit.params.has("from") ? "There are no more." : "No dead letter matches.";
    return [h("p", { className: "notice" }, text)];
  }
  /** @type {(name: string, value?: string) => import("./dom.js").Child} */
  const only = (name, value) => value && h("a", { className: "quiet", title: `Only this ${name}`, href: linkTo("dead-letters", { ...filter, [name]: value }) }, code(value));
  const columns = ["Labels", "Key", "Age", "Endpoint", "Tenant", "Cause"];
  /** @type {import("./dom.js").Child[][]} */
  const rows = list.letters.map((record) => [
    labelsOf(record), h("a", { href: linkTo("keys", { q: record.id }) }, code(record.key ?? record.id)),
    record.started_at && h("span", { className: "nowrap" }, age(record.started_at)), only("endpoint", record.endpoint), only("tenant", record.tenant),
    h("span", {}, visible(record.cause ?? ""), record.flow && h("small", { className: "why" }, `flow ${visible(record.flow)}`),
      record.reconciler && h("small", { className: "why" }, `reconciler ${record.reconciler}`))]);
  if (visit.user.role !== "operator") return [table(columns, rows)];

  const { bar, boxes } = selection(list.letters, visit);
  const selectable = table(["Select", ...columns], rows.map((row, i) => [boxes[i], ...row]));
  selectable.className = "selectable";
  return [bar, selectable];
}

/**
 * A selection is only ever of rows that are on the page.
 * @param {KeyRecord[]} records
 * @param {Visit} visit
 */
function selection(records, visit) {
  const selected = () => records.filter((_, i) => boxes[i].checked);
  const update = () => {
    const n = selected().length;
    all.checked = n > 0 && n === enabled.length;
    all.indeterminate = n > 0 && !all.checked;
    settle.disabled = n === 0;
    fill(settle, n ? `Settle ${count(n)}…` : "Settle…");
  };
  /** @type {HTMLInputElement[]} */
  const boxes = records.map((record) => h("input", {
    type: "checkbox", value: record.id, onchange: update, disabled: !!record.flow, ariaLabel: `Select ${visible(record.key ?? record.id)}`,
    title: record.flow ? "A flow's verdict is about one of its steps. Open it to settle it." : "",
  }));
  const enabled = boxes.filter((box) => !box.disabled);
  /** @type {HTMLInputElement} */
  const all = h("input", { type: "checkbox", name: "all", disabled: enabled.length === 0, onchange: () => {
    for (const box of enabled) box.checked = all.checked;
    update();
  } });
  const onclick = () => bar.appendChild(settleSelection(selected(), visit)).showModal();
  const settle = h("button", { className: "primary", disabled: true, onclick }, "Settle…");
  /** @type {HTMLElement} */
  const bar = h("div", { className: "selection" }, h("label", { className: "choice" }, all, "Select this page"), settle);
  return { bar, boxes };
}

/**
 * @param {Page} list
 * @param {Record<string, string>} filter
 * @param {Visit} visit
 */
function pages(list, filter, { params }) {
  const short = list.next && list.letters.length < pageSize;
  const order = list.counted_at ? "the oldest first, and the rest in no order" : "the oldest first";
  return h("div", { className: "pages" },
    h("span", { className: "muted" }, list.letters.length > 0 && `${count(list.letters.length)}${list.selected === null ? " shown" : ` of ${count(list.selected)}`}, ${order}. `,
      short && `${Math.floor(100 * list.searched)}% of the dead letters have been searched.`),
    params.has("from") && h("a", { href: linkTo("dead-letters", filter) }, "First page"),
    list.next && h("a", { className: "next", href: linkTo("dead-letters", { ...filter, from: list.next }) }, short ? "Search on" : "Next page"));
}

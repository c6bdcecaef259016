// The first page: the store's health, and a live plot of this instance's outcomes.

import { call } from "./api.js";
import { age, count, duration, fill, h, panel, problem, table, visible } from "./dom.js";

/**
 * @typedef {{lease: string, host: string, pid: number, region?: string, started_at: string}} Owner
 * @typedef {object} Status
 * @property {string} namespace
 * @property {string} tenant_rule
 * @property {boolean} encrypted
 * @property {{reconciler: string, route: string, id: string}[]} distrusted
 * @property {{id: string, name: string, leader: boolean, learner: boolean}[]} members
 * @property {Owner[]} owners
 * @property {Record<string, Owner>} leaders
 * @property {string} etcd_version
 * @property {number} db_in_use
 * @property {number} quota
 * @property {string[]} alarms
 * @property {number} processing
 * @property {number} dead_letters
 * @property {{tenant: string, reason: string}[]} over_share
 * @property {number | null} events_waiting
 * @property {number} max_events
 * @property {number} hot
 * @property {{lag_seconds: number, replica_passed: boolean, error?: string} | null} archive
 */

const statusEvery = 5000;
const plotEvery = 2000;
const plotBars = 45;
/** A receiver that works leaves fewer than this waiting. */
const manyEvents = 100;

/** Each outcome belongs to the first series that matches it. */
const series = [
  { name: "ran", matches: /^(executed|claimed)$/, style: "ran" },
  { name: "replayed", matches: /^replayed$/, style: "replayed" },
  { name: "outcome unknown", matches: /^(unknown|in_doubt)$/, style: "doubt" },
  { name: "freed or observed", matches: /^(no_effect$|observed_)/, style: "other" },
  { name: "refused", matches: /^/, style: "refused" },
];

/**
 * @param {HTMLElement} page
 * @param {import("./api.js").Visit} visit
 */
export async function overviewPage(page, { left }) {
  const [top, plot, bottom] = [h("div", {}), h("div", {}), h("div", { className: "columns" })];
  fill(page, top, panel("Requests at this instance", plot), bottom);
  poll(statusEvery, left, top, async () => {
    /** @type {Status} */
    const status = await call("status").finally(() => fill(bottom)); // so that a failure leaves no stale leader
    fill(top, ...summary(status));
    fill(bottom, members(status), instances(status));
  });
  poll(plotEvery, left, plot, plotter(plot));
}

/**
 * Runs step again and again while the page is open and in view.
 * @param {number} every
 * @param {AbortSignal} left
 * @param {HTMLElement} errors
 * @param {() => Promise<void>} step
 */
async function poll(every, left, errors, step) {
  for (let first = true; !left.aborted; first = false) {
    if (first || !document.hidden) await step().catch((error) => fill(errors, problem(error)));
    await new Promise((resolve) => setTimeout(resolve, every));
  }
}

/** @param {number} bytes */
function size(bytes) {
  const [unit, scale] = bytes >= 2 ** 30 ? ["GiB", 2 ** 30] : bytes >= 2 ** 20 ? ["MiB", 2 ** 20] : ["KiB", 2 ** 10];
  return `${Number((bytes / scale).toFixed(1))} ${unit}`;
}

/**
 * @param {string} name
 * @param {string} value
 * @param {import("./dom.js").Child} note
 * @param {boolean} [alarming]
 */
function tile(name, value, note, alarming) {
  return h("div", { className: alarming ? "tile warn" : "tile" }, h("span", {}, name), h("strong", {}, value), h("small", {}, note));
}

/** @param {Status} status */
function summary(status) {
  const { archive, quota, events_waiting: events } = status;
  const used = status.db_in_use / quota;
  const settings = [status.tenant_rule && `tenant rule ${visible(status.tenant_rule)}`, `responses ${status.encrypted ? "encrypted" : "not encrypted"}`];
  return [
    h("h1", {}, `Namespace ${status.namespace} `, h("small", { className: "muted" }, settings.filter(Boolean).join(" · "))),
    ...status.alarms.map((alarm) => problem(`etcd reports: ${alarm}`)),
    ...status.distrusted.map((d) => problem(`A success on route "${visible(d.route)}" left no row for ${visible(d.reconciler)}, ` +
      `so its "no effect" is left to an operator. Fix the handler, settle the dead letters, and run idem settings set --trust-route.`)),
    ...status.over_share.map((over) => problem(`New keys of tenant "${visible(over.tenant)}" are refused: ${over.reason}.`)),
    events !== null && events >= status.max_events && problem("The backlog of events is full, so the oldest are being dropped. Check their receiver."),
    archive?.replica_passed && problem("A replica of the archive lacks records that have left etcd. A failover to it would lose them."),
    archive?.error && problem(`The archive can't be used: ${archive.error}`),
    h("div", { className: "tiles" },
      tile("Dead letters", count(status.dead_letters),
        status.dead_letters ? h("a", { href: "#/dead-letters" }, "See them") : "every outcome is known", status.dead_letters > 0),
      tile("Running now", count(status.processing), `${count(status.hot)} finished in etcd`),
      quota
        ? tile("etcd quota", used < 0.01 ? "< 1%" : `${Math.round(100 * used)}%`, `${size(status.db_in_use)} of ${size(quota)}`, used >= 0.7)
        : tile("etcd quota", "unknown", "etcd does not report it"),
      archive
        ? tile("Archive lag", archive.error ? "down" : duration(archive.lag_seconds), "from etcd to SQL", !!archive.error || archive.lag_seconds > 60)
        : tile("Archive", "none", "keys are forgotten after the retention"),
      events !== null && tile("Events waiting", count(events), events ? `for the app; at most ${count(status.max_events)}` : "the app has them all", events >= manyEvents)),
  ];
}

/** @param {Status} status */
function members(status) {
  return panel(`etcd members${status.etcd_version && ` (version ${status.etcd_version})`}`, status.members.length
    ? table(["Name", "Role", "ID"], status.members.map((m) => [
      visible(m.name), m.leader ? h("span", { className: "badge good" }, "leader") : m.learner ? "learner" : "follower", h("code", {}, m.id)]))
    : h("p", { className: "muted" }, "This etcd user may not list them."));
}

/** @param {Status} status */
function instances(status) {
  /** @param {Owner} owner */
  const jobs = (owner) => Object.keys(status.leaders).filter((job) => status.leaders[job].lease === owner.lease).join(", ");
  return panel("idem instances", table(["Host", "Region", "Up for", "Elected for"],
    status.owners.map((o) => [visible(o.host), visible(o.region ?? ""), age(o.started_at), jobs(o)])));
}

/**
 * Returns a step that samples the counters and draws the rates so far.
 * @param {HTMLElement} plot
 */
function plotter(plot) {
  /** @type {number[][]} */
  let rates = [];
  /** @type {{at: number, totals: number[]} | undefined} */
  let last;
  return async () => {
    /** @type {Record<string, number>} */
    const outcomes = await call("outcomes");
    const now = { at: performance.now(), totals: series.map(() => 0) };
    for (const [outcome, n] of Object.entries(outcomes)) now.totals[series.findIndex((s) => s.matches.test(outcome))] += n;
    const before = last;
    last = now;
    // After a gap, old bars would sit at the wrong time.
    if (!before || now.at - before.at > 5 * plotEvery) rates = [];
    else rates = [...rates, now.totals.map((n, i) => (Math.max(0, n - before.totals[i]) * 1000) / (now.at - before.at))].slice(-plotBars);

    const peak = Math.max(0, ...rates.map((bar) => bar.reduce((a, b) => a + b)));
    const top = Math.max(1, Math.ceil(peak));
    const bars = h("div", { className: "plot" }, ...rates.map((bar) => h("div", { className: "bar" }, ...bar.map((rate, i) => {
      const part = h("i", { className: series[i].style, title: `${series[i].name}: ${rate.toFixed(1)} a second` });
      part.style.height = `${(100 * rate) / top}%`;
      return part;
    }))), !peak && h("span", { className: "muted" }, "Waiting for requests"));
    bars.style.setProperty("--bars", String(plotBars));
    fill(plot,
      h("div", { className: "axis" }, `${count(top)} a second`),
      bars,
      h("div", { className: "axis" }, h("span", {}, `${(plotBars * plotEvery) / 1000} s ago`), h("span", {}, "now")),
      h("p", { className: "legend" }, h("span", { className: "muted" }, "Since start:"),
        ...series.map((s, i) => h("span", {}, h("i", { className: s.style }), `${s.name} `, h("b", {}, count(now.totals[i]))))));
  };
}

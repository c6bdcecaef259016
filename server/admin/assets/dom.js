// Builds the page from nodes. Every string becomes a text node, never markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's content.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

/**
 * Spells out control and direction characters, with which one text can pass for another.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, visible(text));
}

/**
 * @param {unknown} error
 */
export function problem(error) {
  const box = h("p", { className: "notice bad" }, visible(error instanceof Error ? error.message : String(error)));
  box.setAttribute("role", "alert");
  return box;
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function panel(title, ...children) {
  return h("section", { className: "panel" }, h("h2", {}, title), ...children);
}

/**
 * @param {string} name
 * @param {HTMLElement} control
 */
export function labelled(name, control) {
  return h("label", { className: "field" }, h("span", {}, name), control);
}

/**
 * Lists the facts that have a value.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  return h("dl", {}, ...pairs.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));
}

/**
 * On a phone each row becomes a block, whose cells show their column's name.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  /** @type {(cell: Child, i: number) => HTMLElement} */
  const cellOf = (cell, i) => {
    const td = h("td", {}, h("span", {}, cell || "–"));
    td.dataset.label = columns[i];
    return td;
  };
  return h("table", {},
    h("thead", {}, h("tr", {}, ...columns.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map(cellOf)))));
}

/** @param {number} n */
export function count(n) {
  return n.toLocaleString("en");
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[string, number][]} */
  const units = [["days", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

/** @param {string} time */
export function age(time) {
  return duration((Date.now() - Date.parse(time)) / 1000);
}

/**
 * Shows a time in UTC, as logs and payment providers do.
 * @param {string} time
 */
export function moment(time) {
  const utc = new Date(time).toISOString().slice(0, 19).replace("T", " ");
  const ahead = (Date.parse(time) - Date.now()) / 1000;
  return h("time", { dateTime: time }, `${utc} UTC `, h("span", { className: "muted nowrap" }, ahead >= 1 ? `(in ${duration(ahead)})` : `(${age(time)} ago)`));
}

/**
 * @param {string} page
 * @param {Record<string, string>} params
 */
export function linkTo(page, params) {
  return `#/${page}?${new URLSearchParams(params)}`;
}

// Shows a record's labels, which are how people tell one payment from another.

import { h, linkTo, visible } from "./dom.js";

/**
 * Each label is a link to all that have it, unless plain is set.
 * @param {import("./api.js").KeyRecord} record
 * @param {boolean} [plain]
 */
export function labelsOf({ labels }, plain) {
  return labels && h("span", { className: "labels" }, ...Object.entries(labels).map(([name, value]) => {
    const parts = [h("span", {}, `${name}=`), h("bdi", {}, visible(value))];
    return plain ? h("span", { className: "label" }, ...parts) : h("a", { className: "label", href: linkTo("keys", { q: `${name}=${value}` }) }, ...parts);
  }));
}

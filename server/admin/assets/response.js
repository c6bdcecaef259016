// Shows a stored response to an operator.

import { call } from "./api.js";
import { fill, h, problem, visible } from "./dom.js";

/**
 * Fetches the response only on request, since each view is logged.
 * @param {string} title
 * @param {string} path
 */
export function storedResponse(title, path) {
  const content = h("div", {});
  const ontoggle = async () => {
    if (content.hasChildNodes()) return;
    try {
      /** @type {{status: number, headers: Record<string, string[]>, body?: string, body_base64?: string}} */
      const response = await call(path);
      const head = Object.entries(response.headers).flatMap(([name, values]) => (values ?? []).map((value) => `${name}: ${value}`));
      const body = response.body_base64 ? ["(not text; in base64)", response.body_base64] : (response.body ?? "").split(/\r?\n/);
      fill(content, h("pre", {}, [`Status ${response.status}`, ...head, "", ...body].map((line) => visible(line.replaceAll("\t", "  "))).join("\n")));
    } catch (error) {
      fill(content, problem(error));
    }
  };
  return h("details", { className: "response", ontoggle }, h("summary", {}, title), content);
}

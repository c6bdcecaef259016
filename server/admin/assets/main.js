// Signs in, and shows the page that the address names.

import { Refusal, call, signIn, signOut, token } from "./api.js";
import { deadLettersPage } from "./deadletters.js";
import { fill, h, labelled, panel, problem, visible } from "./dom.js";
import { overviewPage } from "./overview.js";
import { searchPage } from "./search.js";

const pages = new Map([["#/", overviewPage], ["#/keys", searchPage], ["#/dead-letters", deadLettersPage]]);
const linkPrefix = "#sign-in=";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const nav = /** @type {HTMLElement} */ (document.querySelector("nav"));
const who = /** @type {HTMLElement} */ (document.querySelector("#user"));
let visit = new AbortController();

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  // Each visit draws in an element of its own, so a slow answer can't overwrite a later page.
  const page = h("div", {}, h("p", { className: "muted" }, "Loading…"));
  fill(main, page);
  scrollTo(0, 0);
  try {
    if (location.hash.startsWith(linkPrefix)) await redeemLink();
    if (!token()) return signInPage(page);
    /** @type {import("./api.js").User} */
    const user = await call("user");
    const [path, query] = location.hash.split("?");
    const name = pages.has(path) ? path : "#/";
    showHeader(user, name);
    await pages.get(name)?.(page, { user, params: new URLSearchParams(query), left: signal, reload: show });
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      signOut();
      signInPage(page, error);
    } else {
      fill(page, problem(error), h("button", { onclick: show }, "Try again"));
    }
  }
}

async function redeemLink() {
  const code = location.hash.slice(linkPrefix.length);
  history.replaceState(null, "", "#/");
  try {
    /** @type {{token: string}} */
    const answer = await call("sign-in", { code });
    signIn(answer.token, localStorage);
  } catch (error) {
    if (!token()) throw error; // otherwise this browser has used the link before
  }
}

/**
 * @param {import("./api.js").User} user
 * @param {string} current
 */
function showHeader(user, current) {
  nav.hidden = false;
  for (const link of nav.querySelectorAll("a")) {
    link.setAttribute("aria-current", link.hash === current ? "page" : "false");
    if (link.hash === current) document.title = `${link.textContent} · idem`;
  }
  const leave = () => {
    signOut();
    show();
  };
  fill(who, h("span", { className: "muted" }, `${visible(user.name)} · ${user.role}`), h("button", { onclick: leave }, "Sign out"));
}

/**
 * @param {HTMLElement} page
 * @param {Error} [error]
 */
function signInPage(page, error) {
  nav.hidden = true;
  fill(who);
  const input = h("input", { type: "password", name: "token", required: true, pattern: "\\s*[!-~]+\\s*", title: "A token is printable ASCII." });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(input.value.trim(), sessionStorage);
    show();
  };
  fill(page, h("div", { className: "narrow" }, panel("Sign in",
    error && problem(error),
    h("form", { onsubmit },
      labelled("Token from the admin tokens file", input),
      h("button", { className: "primary" }, "Sign in")))));
  input.focus();
}

addEventListener("hashchange", show);
show();

/** @import { View } from "./dom.js" */
import { h } from "./dom.js";
import { jobPage } from "./job/page.js";
import { jobsPage } from "./jobs/page.js";
import { latestOnly, loading } from "./loading.js";
import { go, href, route } from "./router.js";
import { redraw, show } from "./screen.js";
import { openSession } from "./session.js";
import { startTheme } from "./theme.js";
import { failure } from "./widgets.js";

/**
 * @typedef {(signal: AbortSignal) => Promise<() => View>} Page Makes its state, and returns its render function.
 *   It follows changes of the address within itself, until the signal says that it is left.
 */

/** @type {Page} */
const submitPage = async (signal) => (await import("./submit/page.js")).submitPage(signal);

/** @type {Page} */
const comparePage = async (signal) => (await import("./compare/page.js")).comparePage(signal);

const open = latestOnly(new AbortController().signal, (signal, /** @type {Page} */ page, key) => {
  const opened = loading(page(signal));
  show(() => h(".page", { key }, opened.error ? failure(opened.error) : opened.value?.()));
});

let shown;
function navigate() {
  const { parts, query } = route();
  const [section, id] = parts;
  const page = new Map([["jobs", id ? jobPage : jobsPage], ["new", submitPage], ["compare", comparePage]]).get(section);
  if (!page) return go(href("jobs"), { replace: true });
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  const key = JSON.stringify([section, id, query.from]);
  if (key === shown) {
    window.dispatchEvent(new Event("routechange"));
    return redraw();
  }
  shown = key;
  open(page, key);
}

function start() {
  window.addEventListener("hashchange", navigate);
  navigate();
}

startTheme(document.getElementById("theme"));
openSession().then(start, (error) => show(() => failure(error)));

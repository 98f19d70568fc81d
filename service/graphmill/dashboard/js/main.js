import { byId, h } from "./dom.js";
import { latestOnly, loading } from "./loading.js";
import { go, href, route, visitId } from "./router.js";
import { redraw, show } from "./screen.js";
import { session, watchSession } from "./session.js";
import { startTheme } from "./theme.js";
import { failure } from "./widgets.js";

/**
 * @typedef {(signal: AbortSignal) => Promise<() => View>} Page Makes its state, and returns its render function.
 *   It follows changes of the address within itself, until the signal says that it is left.
 */

/** A page's code is loaded when the page is first opened. @returns {Promise<Page> | null} */
function addressedPage() {
  const [section, id] = route().parts;
  if (section === "jobs" && id) return import("./job/page.js").then(({ jobPage }) => jobPage);
  if (section === "jobs") return import("./jobs/page.js").then(({ jobsPage }) => jobsPage);
  if (section === "new") return import("./submit/page.js").then(({ submitPage }) => submitPage);
  if (section === "history") return import("./jobs/history.js").then(({ historyPage }) => historyPage);
  if (section === "compare") return import("./compare/page.js").then(({ comparePage }) => comparePage);
  return null;
}

/** Without code, it only leaves the open page. */
const open = latestOnly(new AbortController().signal, (signal, /** @type {Promise<Page> | null} */ code, key) => {
  if (!code) return;
  async function start() {
    const page = /** @type {Page} */ (await code);
    signal.throwIfAborted();
    return page(signal);
  }
  const opened = loading(start());
  show(() => h(".page", { key }, opened.error ? failure(opened.error) : opened.value?.()));
});

let shown = "";
function navigate() {
  const { parts, query } = route();
  const [section, id] = parts;
  const page = addressedPage();
  if (!session.project) return;
  if (!page) return go(href("jobs"), { replace: true });
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  const key = JSON.stringify([section, id, query.from, query.example, section === "new" && visitId()]);
  if (key === shown) {
    window.dispatchEvent(new Event("routechange"));
    return redraw();
  }
  shown = key;
  open(page, key);
}

function reopen() {
  shown = "";
  open(null);
  navigate();
}

startTheme(byId("theme"));
window.addEventListener("hashchange", navigate);
window.addEventListener("sessionchange", reopen);
// The first page's code loads while the session opens.
Promise.all([watchSession(), addressedPage()]).catch((error) => show(() => failure(error)));

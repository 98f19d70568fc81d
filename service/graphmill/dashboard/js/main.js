import { unlessAborted } from "./api.js";
import { fill, h, latestOnly } from "./dom.js";
import { jobPage } from "./job/page.js";
import { jobsPage } from "./jobs/page.js";
import { go, href, route } from "./router.js";
import { openSession } from "./session.js";
import { startTheme } from "./theme.js";
import { button, empty } from "./widgets.js";

const main = document.getElementById("page");

const submitPage = async (root, signal) => (await import("./submit/page.js")).submitPage(root, signal);

function showFailure(error) {
  const retry = button("Try again", () => location.reload());
  fill(main, empty(error.status === 404 ? "Not found" : "Something went wrong", h("p", error.message), retry));
}

/** A page is `(root, signal)`. It follows changes of the address within itself, until the signal says that it is left. */
const open = latestOnly(new AbortController().signal, async (signal, page) => {
  const root = h(".page");
  fill(main, root);
  await page(root, signal).catch(unlessAborted(showFailure));
});

let shown;
function navigate() {
  const { parts, query } = route();
  const [section, id] = parts;
  if (section !== "jobs" && section !== "new") return go(href("jobs"), { replace: true });
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  const key = JSON.stringify([section, id, query.from]);
  if (key === shown) return window.dispatchEvent(new Event("routechange"));
  shown = key;
  open(section === "new" ? submitPage : id ? jobPage : jobsPage);
}

startTheme(document.getElementById("theme"));
openSession(main).then(() => {
  window.addEventListener("hashchange", navigate);
  navigate();
}, showFailure);

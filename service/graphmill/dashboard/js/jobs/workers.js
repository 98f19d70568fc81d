/** The queue, and what each live worker has. */
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { figure, notice, table } from "../widgets.js";

/** @param {Api<"Farm">} farm */
export function farmSummary({ items, queued, running }) {
  const slots = items.reduce((sum, worker) => sum + worker.slots, 0);
  const hosts = [...new Set(items.map((worker) => worker.host).filter(Boolean))];
  const runtime = (/** @type {Api<"InstalledRuntime">} */ { name, version, device, runs, times }) =>
    h("div", `${name} ${version}`, h("span.muted", !runs ? ", checks the fit only" : times ? ` on ${device}` : ", simulated"));
  /** @type {Column<Api<"Worker">>[]} */
  const columns = [
    ["Worker", (worker) => [h("code", worker.host || worker.id.slice(0, 8)), h(".muted", worker.cpu)]],
    ["Tags", (worker) => h(".row.wrap", worker.tags.map((tag) => h("span.chip", tag)))],
    ["Runtimes", (worker) => worker.runtimes.filter(({ version }) => version).map(runtime)],
    ["Running", (worker) => `${worker.running} of ${worker.slots}${worker.draining ? ", stopping" : ""}`, ".number"],
  ];
  return [
    h(
      ".card.farm",
      h(
        ".figures",
        figure("Queued", count(queued), "waiting for a worker"),
        figure("Running", count(running), `of ${plural(slots, "slot")}`),
        figure("Workers", count(items.length), hosts.length ? `on ${plural(hosts.length, "host")}` : ""),
      ),
      items.length > 0 && h("details", h("summary", "The workers' runtimes and tags"), h(".scroll", table(columns, items, (worker) => worker.id))),
    ),
    !items.length && notice("warn", "No worker is running", ["Jobs wait until one starts: ", h("code", "graphmill worker")]),
  ];
}

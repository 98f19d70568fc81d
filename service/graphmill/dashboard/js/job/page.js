/** @import { View } from "../dom.js" */
/** @import { Job, Query } from "../types.js" */
import { get, jobPath, request, unlessAborted } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { graphTab } from "../graph/tab.js";
import { duration, isLive, jobAction, labelChips, statusBadge } from "../jobs/parts.js";
import { loading } from "../loading.js";
import { layersTab } from "../plans/layers.js";
import { memoryTab } from "../plans/memory.js";
import { partitionsTab } from "../plans/partitions.js";
import { streamsTab } from "../plans/streams.js";
import { go, href, route } from "../router.js";
import { redraw } from "../screen.js";
import { session } from "../session.js";
import { button, empty, failure, toast } from "../widgets.js";
import { JobData } from "./data.js";
import { resultTab } from "./result.js";
import { unfinished } from "./unfinished.js";

const RETRY_MS = 2000;

/**
 * @typedef {(data: JobData, signal: AbortSignal) => (query: Query) => View} Tab
 *   Makes what lasts, such as a canvas, and returns the tab's render function.
 */

/** `needs` is a section of the report. */
const TABS = [
  { path: "", title: "Result", open: resultTab },
  { path: "graph", title: "Graph", open: graphTab },
  { path: "compression", title: "Compression", open: layersTab, needs: "compress" },
  { path: "partitions", title: "Partitions", open: partitionsTab, needs: "partition" },
  { path: "streams", title: "Streams", open: streamsTab, needs: "streams" },
  { path: "memory", title: "Memory", open: memoryTab, needs: "memory" },
];

/** @param {AbortSignal} signal */
export async function jobPage(signal) {
  const path = jobPath(route().parts[1]);
  /** `job` is as last heard of, and `tabs` has the render function of each tab that was opened. */
  const state = { job: /** @type {Job} */ (await get(path, {}, signal)), tabs: new Map() };
  document.title = `${state.job.name} · graphmill`;
  function show(/** @type {Job} */ job) {
    state.job = job;
    redraw();
  }
  async function untilEnded() {
    let { job } = state;
    while (isLive(job)) {
      job = await follow(job, show, signal);
      show(job);
    }
    return job.status === "succeeded" ? new JobData(job, await get(`${path}/report`, {}, signal), signal) : null;
  }
  const result = loading(untilEnded());

  return () => {
    if (result.error) return failure(result.error);
    const { job } = state;
    const { parts, query } = route();
    const current = TABS.find((tab) => tab.path === parts[2]) ?? TABS[0];
    const data = result.value;
    const offered = data ? TABS.filter((tab) => !tab.needs || data.report[tab.needs]) : [];
    if (offered.includes(current) && !state.tabs.has(current)) state.tabs.set(current, current.open(data, signal));
    const link = (tab) => {
      const target = href(`jobs/${job.id}/${tab.path}`.replace(/\/$/, ""), { node: query.node });
      return h("a", { href: target, ariaCurrent: tab === current ? "page" : null }, tab.title);
    };
    const body = data ? (state.tabs.get(current)?.(query) ?? missing(job, current)) : job.status !== "succeeded" && unfinished(job);
    return [
      h("header.job-head", h(".row", heading(job, show)), h("nav.tabs", { ariaLabel: "Views" }, offered.map(link))),
      h(".tab", { key: data ? current.path : "unfinished" }, body),
    ];
  };
}

/** Resolves with the ended job, or, after a pause, with the job as it is if the stream of events breaks. */
async function follow(job, show, signal) {
  const events = new EventSource(jobPath(job.id, "/events"));
  const ended = await new Promise((resolve) => {
    signal.addEventListener("abort", () => resolve(null));
    events.onerror = () => resolve(null);
    events.onmessage = (event) => {
      job = JSON.parse(event.data);
      if (isLive(job)) show(job);
      else resolve(job);
    };
  });
  events.close();
  if (ended) return ended;
  await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  return get(jobPath(job.id), {}, signal).catch((error) => {
    if (error.status === 0 || error.status >= 500) return job;
    throw error;
  });
}

function heading(job, show) {
  function remove() {
    if (!confirm(`Delete this job on ${job.name}, with its results?`)) return;
    request(jobPath(job.id), { method: "DELETE" }).then(() => go(href("jobs")), unlessAborted((error) => toast(error.message)));
  }
  return [
    h("h1.clip", { title: job.name }, job.name),
    h(".row.wrap.grow", statusBadge(job), labelChips(job), h("span.muted", [!isLive(job) && duration(job), ago(job.created_at)].filter(Boolean).join(" · "))),
    job.status === "succeeded" && h("a.button.primary", { href: jobPath(job.id, "/archive"), download: "" }, "Download everything"),
    !isLive(job) && h("a.button", { href: href("compare", { a: job.id }) }, "Compare"),
    jobAction(job, show),
    session.can_submit && !isLive(job) && button("Delete", remove, ".quiet"),
  ];
}

const missing = (job, tab) =>
  empty(`This job has no “${tab.needs}” stage`, h("a", { href: href("new", { from: job.id }) }, "Run it again with one"));

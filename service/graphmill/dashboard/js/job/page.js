import { get, jobPath, request, unlessAborted } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { duration, isLive, jobAction, labelChips, statusBadge } from "../jobs/status.js";
import { Loader, loading } from "../loading.js";
import { go, href, route } from "../router.js";
import { redraw } from "../screen.js";
import { session } from "../session.js";
import { button, empty, failure, toast } from "../widgets.js";
import { JobData } from "./data.js";
import { unfinished } from "./unfinished.js";

const RETRY_MS = 2000;

/**
 * A tab's code is loaded when the tab is first opened. `needs` is a section of the report.
 * @type {{path: string, title: string, load: () => Promise<(data: any, signal: AbortSignal) => (query: Query) => View>, needs?: keyof JobReport}[]}
 */
const TABS = [
  { path: "", title: "Result", load: async () => (await import("./result.js")).resultTab },
  { path: "graph", title: "Graph", load: async () => (await import("../graph/tab.js")).graphTab },
  { path: "compression", title: "Compression", load: async () => (await import("../plans/layers.js")).layersTab, needs: "compress" },
  { path: "partitions", title: "Partitions", load: async () => (await import("../plans/partitions.js")).partitionsTab, needs: "partition" },
  { path: "streams", title: "Streams", load: async () => (await import("../plans/streams.js")).streamsTab, needs: "streams" },
  { path: "memory", title: "Memory", load: async () => (await import("../plans/memory.js")).memoryTab, needs: "memory" },
];

const addressedTab = () => TABS.find((tab) => tab.path === route().parts[2]) ?? TABS[0];

/** @param {AbortSignal} signal */
export async function jobPage(signal) {
  const path = jobPath(route().parts[1]);
  const [firstAnswer, modules] = [get(path, {}, signal), new Loader()];
  const codeOf = (/** @type {typeof TABS[0]} */ tab) => modules.once(tab.path, tab.load);
  codeOf(addressedTab());
  /** `job` is the latest that is known, and `tabs` has the render function of each tab that was opened. */
  const state = { job: /** @type {Job} */ (await firstAnswer), tabs: new Map() };
  /** The query with which each tab was last shown. @type {Map<typeof TABS[0], Query>} */
  const queries = new Map();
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
    return job.status === "succeeded" ? loadData(job, signal) : null;
  }
  const result = loading(untilEnded());

  function tabView(/** @type {typeof TABS[0]} */ tab, /** @type {Query} */ query) {
    const { value: open, error } = codeOf(tab);
    if (!open) return error && failure(error);
    if (!state.tabs.has(tab)) state.tabs.set(tab, open(result.value, signal));
    return state.tabs.get(tab)(query);
  }

  return () => {
    if (result.error) return failure(result.error);
    const { job } = state;
    const [{ query }, current, data] = [route(), addressedTab(), result.value];
    const offered = data ? TABS.filter((tab) => (tab.needs ? data.report[tab.needs] : tab.path !== "graph" || !data.report.models)) : [];
    queries.set(current, query);
    const link = (/** @type {typeof TABS[0]} */ tab) => {
      const target = href(`jobs/${job.id}/${tab.path}`.replace(/\/$/, ""), following(queries.get(tab) ?? {}, query.node));
      return h("a", { href: target, ariaCurrent: tab === current ? "page" : null }, tab.title);
    };
    const finished = () => (offered.includes(current) ? tabView(current, query) : missing(job, current));
    const body = data ? finished() : job.status !== "succeeded" && unfinished(job);
    return [
      h("header.job-head", h(".row", heading(job, show)), h(".row", h("nav.tabs", { ariaLabel: "Views" }, offered.map(link)), labelsAndTimes(job))),
      h(".tab", { key: data ? current.path : "unfinished" }, body),
    ];
  };
}

/** A tab opens as it was left. If another node has been selected since, it goes there, and keeps its side, colours and groups. @param {Query} earlier @param {string | undefined} node */
function following(earlier, node) {
  const { side, colour, group } = earlier;
  return node && node !== earlier.node ? { side, colour, group, node } : { ...earlier, node };
}

/** A layout may take the worker a while, so the graph's is asked for without waiting for the report. @param {Job} job @param {AbortSignal} signal */
async function loadData(job, signal) {
  const data = new JobData(job, signal);
  const { side, group } = route().query;
  if (addressedTab().path === "graph" && !group) data.layout(side === "before" ? side : "after", "scope");
  await data.loadReport();
  return data;
}

/** Resolves with the ended job, or, after a pause, with the job as it is if the stream of events breaks. @param {Job} job @param {(job: Job) => void} show @param {AbortSignal} signal */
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

function heading(/** @type {Job} */ job, /** @type {(job: Job) => void} */ show) {
  function remove() {
    if (!confirm(`Delete this job on ${job.name}, with its results?`)) return;
    request(jobPath(job.id), { method: "DELETE" }).then(() => go(href("jobs")), unlessAborted((error) => toast(error.message)));
  }
  return [
    h("h1.clip", { title: job.name }, job.name),
    statusBadge(job),
    h(".grow"),
    job.status === "succeeded" && h("a.button.primary", { href: jobPath(job.id, "/archive"), download: "" }, "Download everything"),
    job.status === "succeeded" && h("a.button", { href: href("history", { name: job.name }) }, "History"),
    !isLive(job) && h("a.button", { href: href("compare", { a: job.id }) }, "Compare"),
    jobAction(job, show),
    session.can_submit && !isLive(job) && button("Delete", remove, ".quiet"),
  ];
}

function labelsAndTimes(/** @type {Job} */ job) {
  const times = [!isLive(job) && duration(job), ago(job.created_at)].filter(Boolean);
  return h(".row.wrap.grow.about", labelChips(job), h("span.muted", times.join(" · ")));
}

const missing = (/** @type {Job} */ job, /** @type {typeof TABS[0]} */ tab) =>
  tab.needs
    ? empty(`This job has no “${tab.needs}” stage`, h("a", { href: href("new", { from: job.id }) }, "Run it again with one"))
    : empty("A folder has no single graph", "Run a job on one of its models to see that model's graph.");

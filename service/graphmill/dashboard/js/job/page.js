import { get, jobPath, request, unlessAborted } from "../api.js";
import { fill, h, latestOnly, refill } from "../dom.js";
import { ago } from "../format.js";
import { graphTab } from "../graph/tab.js";
import { duration, isLive, jobAction, labelChips, statusBadge } from "../jobs/parts.js";
import { memoryTab } from "../plans/memory.js";
import { partitionsTab } from "../plans/partitions.js";
import { streamsTab } from "../plans/streams.js";
import { go, href, route } from "../router.js";
import { session } from "../session.js";
import { button, empty, toast } from "../widgets.js";
import { JobData } from "./data.js";
import { resultTab } from "./result.js";
import { unfinished } from "./unfinished.js";

const RETRY_MS = 2000;

/** A tab is `(data, signal)`, and returns its element and an `update(query)`. `needs` is a section of the report. */
const TABS = [
  { path: "", title: "Result", open: resultTab },
  { path: "graph", title: "Graph", open: graphTab },
  { path: "partitions", title: "Partitions", open: partitionsTab, needs: "partition" },
  { path: "streams", title: "Streams", open: streamsTab, needs: "streams" },
  { path: "memory", title: "Memory", open: memoryTab, needs: "memory" },
];

export async function jobPage(root, signal) {
  const path = jobPath(route().parts[1]);
  const [head, tabs, body] = [h(".row"), h("nav.tabs", { ariaLabel: "Views" }), h(".tab")];
  function show(job) {
    document.title = `${job.name} · graphmill`;
    refill(head, heading(job, show));
    if (job.status !== "succeeded") fill(body, unfinished(job));
  }
  let job = await get(path, {}, signal);
  fill(root, h("header.job-head", head, tabs), body);
  show(job);
  while (isLive(job)) show((job = await follow(job, show, signal)));
  if (job.status !== "succeeded") return;
  showTabs(new JobData(job, await get(`${path}/report`, {}, signal), signal), tabs, body, signal);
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
    jobAction(job, show),
    session.can_submit && !isLive(job) && button("Delete", remove, ".quiet"),
  ];
}

function showTabs(data, tabs, body, signal) {
  const offered = TABS.filter((tab) => !tab.needs || data.report[tab.needs]);
  let shown, view;
  const open = latestOnly(signal, (signal, tab) => {
    view = offered.includes(tab) ? tab.open(data, signal) : { element: missing(data.job, tab) };
    fill(body, view.element);
  });
  function update() {
    const { parts, query } = route();
    const current = TABS.find((tab) => tab.path === parts[2]) ?? TABS[0];
    const link = (tab) => {
      const target = href(`jobs/${data.job.id}/${tab.path}`.replace(/\/$/, ""), { node: query.node });
      return h("a", { href: target, ariaCurrent: tab === current ? "page" : null, "data-key": tab.title }, tab.title);
    };
    refill(tabs, offered.map(link));
    if (current !== shown) open((shown = current));
    view.update?.(query);
  }
  window.addEventListener("routechange", update, { signal });
  update();
}

const missing = (job, tab) =>
  empty(`This job has no “${tab.needs}” stage`, h("a", { href: href("new", { from: job.id }) }, "Run it again with one"));

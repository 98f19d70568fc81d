import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, bytes, count, micros, plural } from "../format.js";
import { polling } from "../loading.js";
import { change, href, hrefWith, route } from "../router.js";
import { session } from "../session.js";
import { empty, notice, searchField, segments, table } from "../widgets.js";
import { badge, duration, isLive, jobAction, labelChips, STATUSES, statusBadge } from "./status.js";
import { farmSummary } from "./workers.js";

const PAGE_SIZE = 25;

/** @param {AbortSignal} signal */
export async function jobsPage(signal) {
  document.title = "Jobs · graphmill";
  /** @returns {Promise<{query: QueryValues, page: Api<"Page_JobDocument_">, workers: Api<"Farm">}>} */
  async function ask(/** @type {AbortSignal} */ signal) {
    const { status, label, name, cursor } = route().query;
    const query = { status, label, name, cursor, limit: PAGE_SIZE };
    const [page, workers] = await Promise.all([get("v1/jobs", query, signal), get("v1/workers", {}, signal)]);
    return { query, page, workers };
  }
  const list = polling(signal, ask, ({ page }) => page.items.some(isLive));

  return () =>
    h(
      ".sheet.stack",
      h(".row", h("h1.grow", "Jobs"), h("a.button", { href: href("compare") }, "Compare"), session.can_submit && h("a.button.primary", { href: href("new") }, "New job")),
      list.error && notice("warn", "The list is not up to date", list.error.message),
      list.value && farmSummary(list.value.workers),
      filters(route().query),
      list.value && jobList(list.value.page, list.value.query, list.refresh),
    );
}

function filters({ status = "", label = "", name = "" }) {
  const options = [["", "all"], ...STATUSES.map((status) => [status, status])];
  return h(
    ".row.wrap",
    segments("Status", options, status, (status) => change({ status, cursor: null })),
    searchField("Name", "A part of the name", name, (name) => change({ name, cursor: null })),
    searchField("Label", "Label, such as branch=main", label, (label) => change({ label, cursor: null })),
  );
}

/**
 * While the pointer is on a row's button, the rows keep their places, so that a click goes to the job that was meant.
 * @param {Api<"Page_JobDocument_">} page
 * @param {QueryValues} query
 * @param {() => unknown} refresh
 * @returns {(memory: {held?: Job[]}) => View}
 */
const jobList = (page, query, refresh) => (memory) => {
  const update = (/** @type {Job[]} */ news) => memory.held?.map((job) => news.find(({ id }) => id === job.id) ?? job);
  const items = update(page.items) ?? page.items;
  function oncancel(/** @type {Job} */ job) {
    memory.held = update([job]);
    refresh();
  }
  const holding = { onpointerenter: () => Object.assign(memory, { held: items }), onpointerleave: () => Object.assign(memory, { held: undefined }) };
  if (!items.length) return h(".card", query.status || query.label || query.name || query.cursor ? noMatch() : welcome());
  const name = (/** @type {Job} */ job) => h("a", { href: href(`jobs/${job.id}`), title: job.name }, job.name);
  /** @type {Column<Job>[]} */
  const columns = [
    ["Model", name, ".clip"],
    ["Status", (job) => [h(".row.wrap", { title: job.error?.message }, statusBadge(job)), job.status === "queued" && job.stage && h(".muted", job.stage)]],
    ["Verification", (job) => job.verdict && h(".row.wrap", badge(job.verdict), !!job.warnings && h("span.badge.warn", plural(job.warnings, "warning"))), ".optional"],
    ["Labels", (job) => h(".row.wrap", labelChips(job)), ".optional"],
    ["Nodes", (job) => job.nodes_before !== null && `${count(job.nodes_before)} → ${count(job.nodes_after ?? 0)}`, ".number.optional"],
    ["Size", (job) => job.result_bytes != null && bytes(job.result_bytes), ".number.optional"],
    ["Runs in", (job) => job.time_ms != null && h("span", { title: `In ${job.runtime} on ${job.device}` }, micros(1000 * job.time_ms)), ".number.optional"],
    ["Took", duration, ".number.optional"],
    ["Submitted", (job) => h("time", { title: new Date(job.created_at).toLocaleString() }, ago(job.created_at)), ".number.muted.optional"],
    ["", (job) => h("div", holding, jobAction(job, oncancel, ".small")), ".number"],
  ];
  const pager = (/** @type {string} */ text, /** @type {string | null} */ cursor) => h("a.button", { href: hrefWith({ cursor }) }, text);
  return [
    h(".card.jobs", table(columns, items, (job) => job.id)),
    h(".row", query.cursor && pager("Newest", null), page.next_cursor && pager("Older", page.next_cursor)),
  ];
};

const noMatch = () => empty("No jobs match", h("a", { href: href("jobs") }, "Show all jobs"));

function welcome() {
  const upload = h("a.button", { href: href("new") }, "Upload a model");
  const example = h("a.button.primary", { href: href("new", { example: 1 }) }, "Try the example model");
  return empty(
    "No jobs yet",
    h("p", "A job optimizes a model and verifies the result. It can also partition it, and plan its streams and memory."),
    session.can_submit && h(".row", example, upload),
  );
}

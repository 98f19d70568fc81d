/** One model's results over its jobs, at `history?name=NAME`. */
import { get } from "../api.js";
import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, count, micros, plural } from "../format.js";
import { MEASURES } from "../job/accuracy.js";
import { polling } from "../loading.js";
import { linearAxis, plot } from "../plot.js";
import { href, route } from "../router.js";
import { card, empty, failure, notice } from "../widgets.js";

const MOST_JOBS = 200;
const MOST_DATES = 5;

/** @typedef {{title: string, of: (job: Job) => number | null | undefined, text: (value: number) => string, base?: number}} Chart With a `base` for its steps, the axis starts at 0. */

/** @param {AbortSignal} signal */
export async function historyPage(signal) {
  /** @returns {Promise<{name: string, page: Api<"Page_JobDocument_">}>} */
  async function ask(/** @type {AbortSignal} */ signal) {
    const { name } = route().query;
    document.title = `History of ${name} · graphmill`;
    return { name, page: await get("v1/jobs", { exact_name: name, status: "succeeded", limit: MOST_JOBS }, signal) };
  }
  const history = polling(signal, ask, () => false);

  return () => {
    const { value, error } = history;
    if (!value) return error && failure(error);
    const jobs = value.page.items.toReversed();
    if (!value.name || !jobs.length) return empty("No job of this name has succeeded", h("a", { href: href("jobs") }, "Show all jobs"));
    const note = `${value.page.next_cursor ? "The newest " : ""}${plural(jobs.length, "job")}, the oldest on the left. A point leads to its job.`;
    return h(
      ".sheet.stack",
      h("h1.clip", `History of ${value.name}`),
      error && notice("warn", "This is not up to date", error.message),
      h("p.muted", note),
      h(".columns", chartsOf(jobs).map((chart) => chartCard(chart, jobs))),
    );
  };
}

/** Times from unlike machines cannot be compared, nor can unlike metrics, so each has a chart of its own. @param {Job[]} jobs @returns {Chart[]} */
function chartsOf(jobs) {
  const machineOf = (/** @type {Job} */ job) => job.time_ms != null && `${job.runtime} on ${job.device}`;
  const distinct = (/** @type {(job: Job) => string | false | null | undefined} */ of) => [...new Set(jobs.flatMap((job) => of(job) || []))];
  return [
    ...distinct(machineOf).map((machine) => ({
      title: `Time in ${machine}`,
      of: (/** @type {Job} */ job) => (machineOf(job) === machine ? 1000 * Number(job.time_ms) : null),
      text: micros,
      base: 10,
    })),
    { title: "Size", of: (job) => job.result_bytes, text: bytes, base: 2 },
    ...distinct((job) => job.accuracy_metric).map((metric) => ({
      title: Object.hasOwn(MEASURES, metric) ? MEASURES[metric].label : metric,
      of: (/** @type {Job} */ job) => (job.accuracy_metric === metric ? job.accuracy : null),
      text: (/** @type {number} */ value) => String(Number(value.toPrecision(5))),
    })),
  ];
}

/** All charts have one place for each job. @param {Chart} chart @param {Job[]} jobs */
function chartCard({ title, of, text, base }, jobs) {
  const dots = jobs.flatMap((job, x) => {
    const [y, failed] = [of(job), job.gate_passed === false];
    if (y == null) return [];
    const facts = [text(y), new Date(job.created_at).toLocaleString(), ...job.labels, failed && "the gate failed"];
    return [{ x, y, series: failed ? 5 : 0, style: failed ? "failed" : undefined, href: href(`jobs/${job.id}`), title: facts.filter(Boolean).join(", ") }];
  });
  if (!dots.length) return null;
  const step = Math.ceil(jobs.length / MOST_DATES);
  const across = {
    title: "",
    ticks: [...jobs.keys()].filter((at) => at % step === 0),
    text: (/** @type {number} */ at) => new Date(jobs[at].created_at).toLocaleDateString(undefined, { month: "short", day: "numeric" }),
    share: (/** @type {number} */ at) => (at + 0.5) / jobs.length,
  };
  const failures = dots.filter(({ style }) => style).length;
  const key = failures > 0 && legend([[h("span.sign.bad", "◆"), `the gate failed (${count(failures)})`]]);
  return card(title, null, plot(across, linearAxis("", [...(base ? [0] : []), ...dots.map(({ y }) => y)], text, base), dots), key);
}

/** Two jobs side by side, at `compare?a=ID&b=ID`. */
import { get, jobPath } from "../api.js";
import { h } from "../dom.js";
import { ago, bytes, cosine, count, change as percent, haveSameSizes, inputSizes, seconds, words } from "../format.js";
import { badge, isLive, labelChips, statusBadge } from "../jobs/status.js";
import { polling } from "../loading.js";
import { change, href, route } from "../router.js";
import { button, card, empty, failure, notice, searchField, select, table } from "../widgets.js";

/** @typedef {{name: string, a: any, b: any, unit?: string, conditions?: Api<"FigureConditions">[]}} Row */

/** @type {Record<string, (value: number) => string>} */
const UNITS = { count, bytes, seconds, ratio: cosine };
/** @type {Record<string, string>} */
const FIGURES = {
  file: "Size of the result",
  flops: "FLOPs",
  arena: "Memory arena",
  misfits: "Nodes that do not fit",
  measured_run: "Run time, measured by the benchmark",
  measured_compressed_run: "Run time, measured during compression",
  simulated_run: "Run time, simulated",
  simulated_slowest_stage: "Slowest stage, simulated",
  stages: "Time to do the job",
};

/** @param {AbortSignal} signal */
export async function comparePage(signal) {
  document.title = "Compare · graphmill";
  /** @returns {Promise<{path: string, newest: Api<"Page_JobDocument_">, answer?: Api<"JobDifferences">}>} */
  async function ask(/** @type {AbortSignal} */ signal) {
    const [path, known, { name, label, cursor }] = [comparisonPath(), latest?.value, route().query];
    const isFinal = known?.path === path && known.answer && !isLive(known.answer.a) && !isLive(known.answer.b);
    const [newest, answer] = await Promise.all([get("v1/jobs", { name, label, cursor }, signal), isFinal ? known.answer : path ? get(path, {}, signal) : undefined]);
    return { path, newest, answer };
  }
  /** @type {{value?: Awaited<ReturnType<typeof ask>>, error?: Error} | undefined} */
  let latest;
  latest = polling(signal, ask, ({ answer }) => Boolean(answer && [answer.a, answer.b].some(isLive)));

  return () => {
    const [{ a, b, name = "", label = "", cursor }, { value, error }] = [route().query, latest];
    const answer = value?.path === comparisonPath() ? value.answer : undefined;
    const jobs = [...(value?.newest.items ?? []), ...(answer ? [answer.a, answer.b] : [])];
    const filter = (/** @type {string} */ key) => (/** @type {string} */ text) => change({ [key]: text, cursor: null }, { replace: true });
    const older = value?.newest.next_cursor;
    return h(
      ".sheet.stack.compare",
      h("h1", "Compare jobs"),
      h(
        ".row.wrap",
        h("span.muted", "Choose from"),
        searchField("Name", "A part of the name", name, filter("name")),
        searchField("Label", "Label, such as release", label, filter("label")),
        cursor && button("Newest jobs", () => change({ cursor: null }, { replace: true })),
        older && button("Older jobs", () => change({ cursor: older }, { replace: true })),
      ),
      h(".row.wrap", picker("a", a, jobs), button("Swap", () => change({ a: b, b: a })), picker("b", b, jobs)),
      !(a && b) && h(".card", empty("Choose two jobs", "Their specs, ops, rules, sizes, times and verdicts will stand side by side.")),
      error && (answer ? notice("warn", "This is not up to date", error.message) : failure(error)),
      answer && differences(answer),
    );
  };
}

function comparisonPath() {
  const { a, b } = route().query;
  return a && b ? jobPath(a, `/compare/${encodeURIComponent(b)}`) : "";
}

const shortId = (/** @type {Job} */ job) => job.id.slice(0, 8);

/** Jobs on one model have the same name, so this adds what tells them apart. @param {Job} job */
function jobTitle(job) {
  const details = [...job.labels, job.status !== "succeeded" && job.status, ago(job.created_at), shortId(job), Object.keys(job.spec).join(", ")];
  return [job.name, ...details.filter(Boolean)].join(" · ");
}

/** @param {string} side @param {string | undefined} chosen @param {Job[]} jobs */
function picker(side, chosen, jobs) {
  const options = new Map([["", "Choose a job"], [chosen ?? "", chosen ?? "Choose a job"]]);
  for (const job of jobs) options.set(job.id, jobTitle(job));
  const name = side.toUpperCase();
  return h("label.row.grow", h("strong", name), select([...options], chosen ?? "", (id) => change({ [side]: id }), { ariaLabel: `Job ${name}` }));
}

/** @param {{a: Job, b: Job, spec: Row[], files: Row[], ops: Row[], rules: Row[], figures: Row[]}} comparison */
function differences({ a, b, spec, files, ops, rules, figures }) {
  const both = (/** @type {string} */ name, /** @type {(job: Job) => View} */ of) => ({ name, a: of(a), b: of(b) });
  const outcome = [
    both("Job", (job) => h(".row.wrap", h("a", { href: href(`jobs/${job.id}`) }, job.name), h("code.muted", shortId(job)), labelChips(job))),
    both("Status", (job) => [h(".row.wrap", statusBadge(job)), job.error && h("p.muted", job.error.message)]),
    both("Verification", (job) => job.verdict && badge(job.verdict)),
    both("Warnings", (job) => job.warnings ?? "–"),
  ];
  const setting = (/** @type {any} */ value) => (value === null ? h("span.muted", "not set") : h("code", value === true ? "on" : JSON.stringify(value)));
  const code = (/** @type {string} */ name) => h("code", name);
  const counted = (/** @type {Row[]} */ rows) => sideBySide(rows, code, count, (row) => `${row.b > row.a ? "+" : "−"}${count(Math.abs(row.b - row.a))}`);
  const hasOps = figures.some((row) => row.name === "nodes" && row.a !== null && row.b !== null);
  const isCompressed = Boolean(a.spec.compress || b.spec.compress);
  const succeeded = a.status === "succeeded" && b.status === "succeeded";
  return [
    card("Outcome", a.graph_id === b.graph_id ? "The same model" : "Different models", sideBySide(outcome, String, (view) => view)),
    files.length > 0 && card("Other inputs", "These files differ, so figures that rest on them do too", sideBySide(files, words, (digest) => (digest ? code(digest.slice(0, 12)) : "None"))),
    card("Spec", "The keys that differ", sideBySide(withoutLoneDefaults(spec, [a.spec, b.spec]), code, setting)),
    figures.length > 0 && card("Size and time", isCompressed && "Nodes, parameters, FLOPs and weights are counted before compression", sideBySide(figures, (name) => FIGURES[name] ?? words(name), figure, figureChange)),
    hasOps && card("Ops", "After the optimizer, before any compression", counted(ops)),
    succeeded && card("Rules", "How often each fired", counted(rules)),
  ];
}

/** Of a stage that only one job has, only the keys that its spec gives are worth a row. @param {Row[]} rows @param {object[]} specs */
function withoutLoneDefaults(rows, specs) {
  const given = specs.flatMap((spec) => Object.entries(spec));
  for (const [name, value] of given) {
    if (value && typeof value === "object") given.push(...Object.entries(value).map(([key, inner]) => /** @type {[string, any]} */ ([`${name}.${key}`, inner])));
  }
  const names = new Set(given.map(([name]) => name));
  const lone = rows.filter((row) => !row.name.includes(".") && (row.a === null || row.b === null));
  return rows.filter(({ name }) => names.has(name) || !lone.some((stage) => name.startsWith(`${stage.name}.`)));
}

/** @param {number | null} value @param {Row} row @param {number} side */
function figure(value, { unit = "count", conditions = [] }, side) {
  if (value === null) return "–";
  const { input_shapes = [], runtime, cpu } = conditions[side] ?? {};
  const under = [input_shapes[0] && `at ${inputSizes(input_shapes[0])}`, runtime && `in ${runtime} on ${cpu}`];
  return [UNITS[unit](value), under.map((text) => text && h(".muted.clip", { title: text }, text))];
}

/** @param {Row} row */
function figureChange({ a, b, conditions = [] }) {
  if (a === null || b === null) return null;
  const [first, second] = conditions;
  if (!haveSameSizes(first.input_shapes[0] ?? {}, second.input_shapes[0] ?? {})) return "other sizes";
  return first.cpu !== second.cpu ? "other machine" : percent(a, b);
}

/** @param {Row[]} rows @param {(name: string) => View} title @param {(value: any, row: Row, side: number) => View} cell @param {(row: Row) => View} [difference] */
function sideBySide(rows, title, cell, difference) {
  if (!rows.length) return h("p.body.muted", "No differences.");
  /** @type {Column<Row>[]} */
  const columns = [
    ["", (row) => title(row.name)],
    ["A", (row) => cell(row.a, row, 0)],
    ["B", (row) => cell(row.b, row, 1)],
    [difference && "Change", (row) => difference?.(row), ".number.muted"],
  ];
  return table(columns, rows);
}

/** @import { Loading } from "../loading.js" */
import { artifactPath, get, jobPath, withQuery } from "../api.js";
import { Layout } from "../graph/layout.js";
import { Loader } from "../loading.js";

export const duration = (/** @type {Api<"Assignment"> | undefined} */ task) => (task ? task.end_us - task.start_us : 0);

/** What the views of one succeeded job share. Each thing is fetched once, when a view first asks for it. */
export class JobData {
  loader = new Loader();
  report = /** @type {JobReport} */ ({});
  // These are by node name.
  rules = /** @type {Map<string, string>} */ (new Map());
  reasons = /** @type {Map<string, string>} */ (new Map());
  parts = /** @type {Map<string, Api<"Cluster">>} */ (new Map());
  tasks = /** @type {Map<string, Api<"Assignment">>} */ (new Map());
  layers = /** @type {Map<string, Api<"LayerReport">>} */ (new Map());
  /** The time of a task that others slow, when it runs alone. */
  alone = /** @type {Map<string, number>} */ (new Map());
  critical = new Set();

  /** @param {Job} job @param {AbortSignal} signal */
  constructor(job, signal) {
    this.job = job;
    this.signal = signal;
    // A failure is kept only until the user's next step.
    window.addEventListener("routechange", () => this.loader.retry(), { signal });
  }

  /** No view is shown before this has ended. */
  async loadReport() {
    /** @type {JobReport} */
    const report = await get(jobPath(this.job.id, "/report"), {}, this.signal);
    this.report = report;
    this.rules = new Map(Object.entries(report.optimize?.changed_nodes ?? {}));
    this.reasons = new Map(Object.entries(report.partition?.reasons ?? {}));
    this.parts = new Map(report.partition?.clusters.flatMap((part) => part.nodes.map((name) => [name, part])));
    this.tasks = new Map(report.streams?.assignments.map((task) => [task.node, task]));
    const slowed = report.streams?.shares?.filter(({ node, alone_us }) => duration(this.tasks.get(node)) > alone_us * 1.001);
    this.alone = new Map(slowed?.map(({ node, alone_us }) => [node, alone_us]));
    this.critical = new Set(report.streams?.critical_path);
    if (report.compress?.status === "compressed") this.layers = layersByNode(report.compress, await this.#rewrites());
  }

  /** A job has them in a file of their own, or in its report. @returns {Promise<Record<string, Json>[]>} */
  async #rewrites() {
    const hasFile = this.job.artifacts.includes("rewrites.json") && !this.report.models;
    const holder = hasFile ? await get(artifactPath(this.job.id, "rewrites.json"), {}, this.signal) : this.report;
    return holder.rewrites ?? [];
  }

  /** Any answer of the API. @param {string} path @returns {Loading<any>} */
  fetch(path) {
    return this.loader.once(path, () => get(path, {}, this.signal));
  }

  /** A query on the graph "before" or "after" the job. @template {keyof Answers} Q @param {string} side @param {Q} question @returns {Loading<Answers[Q]>} */
  ask(side, question, query = {}) {
    return this.fetch(this.#path(side, question, query));
  }

  /** ONNX's Constant nodes, which no layout has. @param {string} side */
  constants(side) {
    return this.loader.once(`constants ${side}`, async () => {
      /** @type {Api<"NodeBrief">[][]} */
      const pages = [];
      for (let cursor = ""; cursor !== null; ) {
        const page = await get(this.#path(side, "nodes", { op: "Constant", cursor, limit: 10_000 }), {}, this.signal);
        pages.push(page.items);
        cursor = page.next_cursor;
      }
      return pages.flat();
    });
  }

  /** How one side fits the job's target. The input is asked with the job's own shapes. @param {string} side @returns {Partial<Loading<{target?: Api<"TargetReport"> | null}>>} */
  fit(side) {
    if (side === "after" || !this.report.target) return { value: this.report };
    return this.ask(side, "inspect", { spec: JSON.stringify(this.job.spec) });
  }

  /** @param {string} side @param {string} group @returns {Loading<Layout>} */
  layout(side, group) {
    const path = this.#path(side, "layout", { group });
    return this.loader.once(path, async () => new Layout(await get(path, {}, this.signal)));
  }

  /** @param {string} side @param {string} question @param {QueryValues} query */
  #path(side, question, query) {
    if (side === "after") return withQuery(jobPath(this.job.id, `/result/${question}`), query);
    return withQuery(jobPath(this.job.id, `/input/${question}`), { ...query, format: this.job.spec.format });
  }
}

/** The report names a layer's nodes as they were before compression, which may have replaced them. @param {Api<"CompressReport">} compress @param {Record<string, Json>[]} rewrites */
function layersByNode(compress, rewrites) {
  const replaced = rewrites.filter(({ rule }) => rule === "compress");
  const heirs = new Map(replaced.map(({ removed, added, kept }) => [removed[0], [...added, ...kept]]));
  return new Map(compress.layers.flatMap((layer) => layer.nodes.flatMap((name) => heirs.get(name) ?? [name]).map((name) => [name, layer])));
}

import { get, jobPath } from "../api.js";
import { Layout } from "../graph/layout.js";

/** What the views of one succeeded job share. Each thing is fetched once, when first needed. */
export class JobData {
  #kept = new Map();

  constructor(job, report, signal) {
    Object.assign(this, { job, report, signal });
    /** By node name. */
    this.rules = new Map(Object.entries(report.optimize?.changed_nodes ?? {}));
    this.reasons = new Map(Object.entries(report.partition?.reasons ?? {}));
    this.clusters = new Map(report.partition?.clusters.flatMap((cluster) => cluster.nodes.map((name) => [name, cluster])));
    this.tasks = new Map(report.streams?.assignments.map((task) => [task.node, task]));
    this.critical = new Set(report.streams?.critical_path);
  }

  /** A query on one side of the job: "before" or "after". */
  ask(side, question, query, signal) {
    if (side === "after") return get(jobPath(this.job.id, `/result/${question}`), query, signal);
    return get(jobPath(this.job.id, `/input/${question}`), { ...query, format: this.job.spec.format }, signal);
  }

  layout(side, group) {
    return this.#once(`${side} ${group}`, async () => new Layout(await this.ask(side, "layout", { group }, this.signal)));
  }

  #once(key, load) {
    const forget = (error) => {
      this.#kept.delete(key);
      throw error;
    };
    if (!this.#kept.has(key)) this.#kept.set(key, load().catch(forget));
    return this.#kept.get(key);
  }
}

/** A job with no result: it waits, runs, failed or was cancelled. */
import { h } from "../dom.js";
import { count } from "../format.js";
import { card, facts, notice } from "../widgets.js";

/** @type {Record<string, string[]>} */
const FAILURES = {
  invalid_graph: ["The model cannot be read", "If external data is missing, choose “Run again” and drop that file. Otherwise export the model again."],
  invalid_profile: ["The profile cannot be used", "Choose “Run again”, and remove the profile or drop another: a CSV file of node names and times, or a trace from ONNX Runtime."],
  invalid_spec: ["The settings do not fit this model", "Choose “Run again” and change the setting that is named above."],
  limit_exceeded: ["The job is past a limit", "Make the graph or its sample shapes smaller, or ask the service's operator to raise the limit."],
  verification_failed: ["No correct result could be made", "Run it again with fewer rules, or with sample inputs of your own."],
  timeout: ["The job ran out of time", "Run it again with smaller sample shapes or fewer stages, or ask the operator to raise GRAPHMILL_JOB_TIMEOUT_S."],
  out_of_memory: ["The job ran out of memory", "Run it again with smaller sample shapes or without verification, or on a worker with more memory."],
  crashed: ["The job's process crashed", "Run it again without verification, to tell whether ONNX Runtime is the cause. The worker's log has more."],
  worker_lost: ["The job lost its worker", "Run it again."],
  unavailable: ["The service's storage failed", "Run it again when the operator has restored the blob store or freed disk space."],
  damaged_blob: ["A stored file is damaged", "Start a new job and upload the same files, which repairs them."],
};
const OTHER = ["The job failed", "Look for this job's id in the worker's log. Skipping a rule or a stage may avoid the fault."];

/** @param {Job} job */
export function unfinished(job) {
  return h(".sheet.stack", h("div", { role: "status" }, state(job)), jobFacts(job));
}

/** @param {Job} job */
function state(job) {
  if (job.status === "queued") return notice("idle", "Queued", job.stage ? `It is ${job.stage}.` : "It starts when a worker has a free slot.", h("progress"));
  if (job.status === "running") return notice("busy", "Running", job.stage && `Stage: ${job.stage}`, h("progress"));
  if (!job.error || job.status === "cancelled") return notice("idle", "Cancelled", "It was stopped before it had a result.");
  const [title, advice] = FAILURES[job.error.code] ?? OTHER;
  return notice("bad", title, h("span.mono", job.error.message), [h("strong", "What to do: "), advice]);
}

/** @param {Job} job @param {any[]} more */
export function jobFacts(job, more = []) {
  const rows = [
    ["Job", h("code", job.id)],
    ["Submitted", new Date(job.created_at).toLocaleString()],
    job.error && ["Error code", h("code", job.error.code)],
    job.runs_on.length > 0 && ["Runs on", job.runs_on.join(", ")],
    job.attempts > 1 && ["Tries", count(job.attempts)],
    job.priority !== 0 && ["Priority", count(job.priority)],
    ...more,
    ["Spec", h("pre.command", JSON.stringify(job.spec))],
  ];
  return card("Job", null, h(".body", facts(rows)));
}

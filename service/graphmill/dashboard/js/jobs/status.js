/** A job's status, labels and next action, as the list, the job's page and the comparison show them. */
import { jobPath, post, unlessAborted } from "../api.js";
import { h } from "../dom.js";
import { seconds } from "../format.js";
import { href } from "../router.js";
import { session } from "../session.js";
import { button, toast } from "../widgets.js";

/** A sign as well as a colour, since colour alone is lost on some readers. */
/** @type {Record<string, string[]>} */
const LOOKS = {
  queued: ["idle", "○"],
  running: ["busy", "◐"],
  succeeded: ["good", "✓"],
  failed: ["bad", "✕"],
  cancelled: ["idle", "–"],
  passed: ["good", "✓"],
  inconclusive: ["warn", "?"],
  skipped: ["idle", "–"],
};
export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export const isLive = (/** @type {Job} */ job) => job.status === "queued" || job.status === "running";

export function badge(/** @type {string} */ state, text = state) {
  const [tone, sign] = LOOKS[state] ?? LOOKS.queued;
  return h(`span.badge.${tone}`, h("span", { ariaHidden: true }, sign), text);
}

/** @param {Job} job */
export function statusBadge(job) {
  if (job.fits === false || job.gate_passed === false) return faultBadges(job);
  return badge(job.status, job.status === "running" && job.stage ? `running: ${job.stage}` : job.status);
}

/** A job that succeeded may still have a result that must not ship. @param {Job} job */
const faultBadges = (job) => [job.fits === false && badge("failed", "does not fit"), job.gate_passed === false && badge("failed", "gate failed")];

export const labelChips = (/** @type {Job} */ job) =>
  job.labels.map((label) => h("a.chip", { href: href("jobs", { label }), title: label }, label));

/** @param {Job} job */
export function duration(job) {
  if (job.cached) return "cached";
  if (!job.started_at) return "";
  return seconds(Math.max(0, (job.finished_at ? Date.parse(job.finished_at) : Date.now()) - Date.parse(job.started_at)) / 1000);
}

/** Cancel while it is live, and run again afterwards. @param {Job} job @param {(job: Job) => void} oncancel */
export function jobAction(job, oncancel, style = "") {
  if (!session.can_submit) return null;
  if (!isLive(job)) return h(`a.button${style}`, { href: href("new", { from: job.id }) }, "Run again…");
  const cancel = () => post(jobPath(job.id, "/cancel")).then(oncancel, unlessAborted((error) => toast(error.message)));
  return button("Cancel", cancel, `.once${style}`);
}

/** Each check of a gate, with its figures. */
import { h } from "../dom.js";
import { bytes, micros, sentence } from "../format.js";
import { badge } from "../jobs/status.js";
import { href } from "../router.js";
import { card, prose, table } from "../widgets.js";

const short = (/** @type {number} */ value) => String(Number(value.toPrecision(4)));

/** @param {Job} job @param {Api<"GateReport">} gate */
export function gateCard({ baseline_job, baseline_graph }, { checks, timing }) {
  const amount = (/** @type {number | null | undefined} */ value, /** @type {string | null | undefined} */ unit) =>
    value != null && (unit === "bytes" ? bytes(value) : unit === "ms" ? micros(1000 * value) : `${unit} ${short(value)}`);
  function change(/** @type {Api<"GateCheck">} */ { name, figure, reason }) {
    if (!figure) return reason ? prose(sentence(reason)) : "They agree.";
    const range = figure.low !== figure.high && h("span.muted", ` (${short(figure.low)} to ${short(figure.high)})`);
    return [name === "metric" ? `A drop of ${short(figure.mean)}` : `${short(figure.mean)}×`, range];
  }
  /** @type {Column<Api<"GateCheck">>[]} */
  const columns = [
    ["Check", ({ name, model }) => [name, model && [" of ", h("code", model)]]],
    ["Outcome", ({ passed, within_noise }) => badge(passed ? "passed" : "failed", within_noise ? "passed, within the noise" : undefined)],
    ["Baseline", ({ baseline, unit }) => amount(baseline, unit), ".number"],
    ["Result", ({ result, unit }) => amount(result, unit), ".number"],
    ["Change", change],
    ["Limit", ({ figure }) => figure?.limit, ".number"],
  ];
  const baseline = baseline_job ? h("a", { href: href(`jobs/${baseline_job}`) }, "an earlier job's result") : baseline_graph ? "an uploaded model" : "the job's input";
  return card("Gate", ["Against ", baseline, timing && `, in ${timing.runtime} on ${timing.cpu}`], table(columns, checks));
}

/** What a result gains and costs, in a headline, and under it the evidence: time, size, answers and fit. */
import { h } from "../dom.js";
import { bytes, cosine, count, inputSizes, micros, plural, sentence, share } from "../format.js";
import { prose } from "../widgets.js";
import { budget, figuresOf, rangeText } from "./accuracy.js";

/**
 * @typedef {object} Finding
 * @property {string} label
 * @property {View} value
 * @property {View[]} notes
 * @property {string} [tone] good, warn or bad.
 * @property {string | false} [gain] Its words in the sentence.
 * @property {string | false} [but] Its words in the sentence, if it speaks against the result.
 * @property {string | false} [keeps] Its words in a second sentence, after “It”.
 */

const SIGNS = /** @type {Record<string, string>} */ ({ good: "✓", warn: "!", bad: "✕" });
const list = new Intl.ListFormat("en-US");

/** @param {JobReport} report */
export function verdict(report) {
  const findings = [...findingsOf(report), report.gate && gate(report.gate)].flatMap((finding) => finding || []);
  const [gains, buts, keeps] = /** @type {const} */ (["gain", "but", "keeps"]).map((key) => list.format(findings.flatMap((finding) => finding[key] || [])));
  const tone = ["bad", "warn"].find((tone) => findings.some((finding) => finding.tone === tone)) ?? "good";
  const sentences = [[gains, buts].filter(Boolean).join(", but "), keeps && `it ${keeps}`].filter(Boolean);
  const headline = sentences.map(sentence).join(" ") || "No gain was measured.";
  const cell = (/** @type {Finding} */ { label, value, notes, tone = "idle" }) =>
    h(`.finding.${tone}`, h("h3", label), h("strong", tone in SIGNS && h("span", { ariaHidden: true }, `${SIGNS[tone]} `), value), notes.map((note) => note && h("p.muted", note)));
  return h(`section.card.verdict.${tone}`, { ariaLabel: "Verdict" }, h("h2", headline), h(".findings", findings.map(cell)));
}

/** A folder's sizes are those of all its models, and its answers and its fit are those of the worst. @param {JobReport} report */
function findingsOf(report) {
  const models = Object.entries(report.models ?? {});
  if (models.length < 2) {
    const whole = { ...models[0]?.[1], ...report };
    return [speed(whole), size(whole), answers(whole), whole.target && fit(whole.target)];
  }
  const named = (/** @type {string} */ name, /** @type {Finding} */ finding) => ({ ...finding, notes: [...finding.notes, ["In ", h("code", name)]] });
  const worst = (/** @type {Finding[]} */ findings) => ["bad", "warn", "good"].map((tone) => findings.find((finding) => finding.tone === tone)).find(Boolean);
  const lossy = models.flatMap(([name, model]) => (lossyPart(model) ? [named(name, answers(model))] : []));
  const total = (/** @type {(optimize: Json) => number} */ of) => models.reduce((sum, [, { optimize }]) => sum + (optimize ? of(optimize) : 0), 0);
  const optimize = {
    nodes_before: total((one) => one.nodes_before),
    nodes_after: total((one) => one.nodes_after),
    before: { bytes: total((one) => one.before.bytes) },
    after: { bytes: total((one) => one.after.bytes) },
  };
  return [
    report.compress?.timing && speed(report),
    optimize.nodes_before > 0 && size(/** @type {JobReport} */ ({ optimize })),
    worst([...lossy, answers(report)]),
    worst(models.flatMap(([name, { target }]) => (!target ? [] : target.fits ? [fit(target)] : [named(name, fit(target))]))),
  ];
}

/** The part of the report that judged a lossy result. @param {JobReport} report */
export function lossyPart({ compress, target }) {
  return compress?.status === "compressed" ? compress : target?.float16 && !target.float16.reason ? target.float16 : null;
}

/** A small change reads best in percent, and a large one as a factor. @param {number} ratio @param {string} less @param {string} more */
function comparative(ratio, less, more) {
  const [factor, word] = ratio < 1 ? [1 / ratio, less] : [ratio, more];
  return factor >= 1.25 ? `${factor.toFixed(factor < 10 ? 1 : 0)}× ${word}` : `${Math.max(1, Math.round(100 * Math.abs(1 - ratio)))}% ${word}`;
}

/** @param {JobReport} report @returns {Finding} */
function speed({ benchmark, compress }) {
  const prompts = compress?.prompt_timings ?? [];
  const timing = prompts.length ? compress?.timing : (benchmark ?? compress?.timing);
  if (!timing) return { label: "Speed", value: "Not timed", notes: ["Run it again with Benchmark."] };
  const { before_ms, after_ms, time_ratio, noise, change, input_shapes, runtime, cpu, threads = 1 } = timing;
  const [words, sizes] = [comparative(time_ratio, "faster", "slower"), input_shapes.map(inputSizes).filter(Boolean)];
  return {
    label: prompts.length ? "Speed of the next token" : "Speed",
    value: `${micros(1000 * before_ms)} → ${micros(1000 * after_ms)}`,
    notes: [
      `${time_ratio.toFixed(2)} ± ${noise.toFixed(2)} of the time${change === "none" ? ", which is no change" : ""}`,
      prompts.length > 0 && `Prompts: ${list.format(prompts.map((prompt) => prompt.time_ratio.toFixed(2)))} of the time`,
      `In ${runtime}, on ${threads === 1 ? "one thread" : `${threads} threads`} of ${cpu}`,
      sizes.length > 0 && h(".clip", { title: sizes.join("\n") }, `At ${sizes[0]}`, sizes.length > 1 && `, and ${plural(sizes.length - 1, "other size")}`),
    ],
    tone: change === "slower" ? "warn" : undefined,
    gain: change === "faster" && `${words} in ${runtime.split(" ")[0]}`,
    but: change === "slower" && `it is ${words} in ${runtime.split(" ")[0]}`,
  };
}

/** @param {JobReport} report @returns {Finding | null} */
function size({ optimize, compress }) {
  const { before, after, nodes_before = 0, nodes_after = 0 } = optimize ?? {};
  const nodes = optimize && `${count(nodes_before)} → ${count(nodes_after)} nodes`;
  const weights = before && after && before.bytes + after.bytes > 0 && `${bytes(before.bytes)} → ${bytes(after.bytes)}`;
  const isCompressed = compress?.status === "compressed";
  const ratio = isCompressed ? compress.size_ratio : before?.bytes && after?.bytes ? after.bytes / before.bytes : 1;
  const fewer = nodes_after < nodes_before && `${plural(nodes_before - nodes_after, "node")} fewer`;
  if (isCompressed || Math.abs(1 - ratio) >= 0.1) {
    const words = comparative(ratio, "smaller", "larger");
    const notes = [isCompressed && `The whole file has ${ratio.toFixed(2)} of the original's bytes`, nodes];
    const hasWeights = !isCompressed || optimize?.lossless;
    return { label: hasWeights ? "Size of the weights" : "Size", value: hasWeights ? weights : words, notes, gain: ratio < 1 ? words : fewer, but: ratio > 1 && `it is ${words}` };
  }
  return nodes ? { label: "Size", value: nodes, notes: [weights && `Weights: ${weights}`], gain: fewer } : null;
}

/** @param {JobReport} report @returns {Finding} */
function answers(report) {
  const [label, lossy, { status, reason }] = ["Answers", lossyPart(report), report.verification];
  if (!lossy) {
    const approximations = report.target?.approximations.length;
    const approximated = approximations ? `With ${plural(approximations, "approximation")}.` : null;
    if (status === "passed") return { label, value: "The same", notes: ["Within the tolerance of verification.", approximated], tone: "good" };
    return { label, value: "Not known", notes: [prose(sentence(reason ?? "verification did not run")), approximated], tone: "warn", but: "its answers are not verified" };
  }
  const [tone, sureness] = budget(lossy);
  const figures = figuresOf(lossy);
  // The user's own metric and the top answer say most to a reader. The figure nearest to its limit decided.
  const plainest = figures.find(({ key }) => key === "metric") ?? figures.filter(({ key }) => key === "top1").sort((a, b) => a.interval.mean - b.interval.mean)[0];
  const [first, second] = [...new Set([plainest, figures[0]])].filter(Boolean);
  const but = tone === "bad" ? "it is over its accuracy budget" : tone === "warn" && "more samples must confirm its accuracy";
  if (!first) return { label, value: lossy.cosine == null ? "Not known" : `Cosine ${cosine(lossy.cosine)}`, notes: [sureness], tone, but };
  const sameTexts = "generation" in lossy ? lossy.generation?.same_texts : null;
  const texts = sameTexts != null && `${share(sameTexts)} of the whole texts are the same`;
  const stated = (/** @type {typeof first} */ { label, text, interval }) => `${label} ${text(interval.mean)}`;
  return { label, value: stated(first), notes: [`Interval: ${rangeText(first)}`, second && `${stated(second)} (${rangeText(second)})`, texts, sureness], tone, but, keeps: tone === "good" && "keeps the accuracy budget" };
}

/** @param {Api<"TargetReport">} target @returns {Finding} */
function fit({ name, fits, checked_by, not_checked, run }) {
  const outcomes = { passed: "Its outputs agree there.", failed: `It fails there: ${run?.reason}`, skipped: `It was not run there, since ${run?.reason}` };
  const notes = checked_by
    ? [`Checked by ${checked_by}.`, run && prose(sentence(outcomes[run.status]))]
    : ["Checked against the target's table only.", not_checked && prose(sentence(not_checked))];
  if (fits) return { label: "Fit", value: `It fits ${name}`, notes, tone: "good", keeps: `fits ${name}` };
  return { label: "Fit", value: `It does not fit ${name}`, notes, tone: "bad", but: `it does not fit ${name}` };
}

/** @param {Api<"GateReport">} gate @returns {Finding} */
function gate({ passed, checks }) {
  if (passed) return { label: "Gate", value: "Passed", notes: [plural(checks.length, "check")], tone: "good", keeps: "passes its gate" };
  const failed = new Set(checks.filter((check) => !check.passed).map(({ name }) => name));
  return { label: "Gate", value: "Failed", notes: [`On ${list.format(failed)}.`], tone: "bad", but: "it fails its gate" };
}

/** What a lossy result costs in answers: its figures, the samples that changed most, and the alternatives. */
import { artifactPath } from "../api.js";
import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { cosine, count, micros, share } from "../format.js";
import { linearAxis, plot } from "../plot.js";
import { bar, card, table } from "../widgets.js";

/**
 * @typedef {Api<"CompressReport" | "Float16Report" | "AlternativeReport">} Accuracy
 * @typedef {{label: string, text: (value: number) => string, isSimilarity?: boolean}} Measure
 * @typedef {Measure & {key: string, output: string, kind: string, interval: Api<"Interval">, used: number | null}} Figure `used` is its share of its limit.
 */

const small = (/** @type {number} */ value) => (value && Math.abs(value) < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(2))));
/** @type {Record<string, Measure>} */
export const MEASURES = {
  top1: { label: "Same top answer", text: (value) => `${(Math.floor(1000 * value + 1e-6) / 10).toFixed(1)}%`, isSimilarity: true },
  kl: { label: "KL divergence", text: small },
  score_error: { label: "Score error", text: small },
  cosine: { label: "Cosine", text: cosine, isSimilarity: true },
  scale_error: { label: "Scale error", text: small },
};

/** Every figure of every output, those nearest to their limits first. @param {Accuracy} report @returns {Figure[]} */
export function figuresOf({ outputs = {}, metric }) {
  /** @param {string} key @param {Measure} measure @param {Api<"Interval">} interval @param {string} output @param {string} kind */
  function figure(key, measure, interval, output, kind) {
    const loss = (/** @type {number} */ value) => (measure.isSimilarity ? 1 - value : value);
    return { ...measure, key, output, kind, interval, used: interval.limit == null ? null : loss(interval.mean) / (loss(interval.limit) || 1e-9) };
  }
  const parts = Object.entries(outputs).flatMap(([name, output]) => (output.parts.length ? output.parts : [{ ...output, name }]));
  const figures = parts.flatMap((/** @type {Json} */ part) =>
    Object.entries(MEASURES).flatMap(([key, measure]) => (part[key] ? [figure(key, measure, part[key], part.name, part.kind)] : [])),
  );
  if (metric) figures.push(figure("metric", { label: `Drop in ${metric.name}`, text: small }, metric.drop, `from ${metric.original.toPrecision(4)} to ${metric.result.toPrecision(4)}`, ""));
  return figures.sort((a, b) => (b.used ?? -Infinity) - (a.used ?? -Infinity) || 0);
}

export const rangeText = (/** @type {Figure} */ { text, interval }) => `${text(interval.low)} to ${text(interval.high)}`;
const limitText = (/** @type {Figure} */ { key, text, interval: { limit } }) => limit != null && (key === "top1" ? text(limit) : String(limit));

/** Whether the budget holds, and how surely. @param {Accuracy} report @returns {[string, string]} The tone and the sentence. */
export function budget({ budget_shown, budget_kept, judged_on, judged_samples, samples_needed }) {
  const samples = count(judged_samples);
  if (judged_on !== "samples") return ["warn", `Judged on ${samples} generated inputs only. Give samples to know the real cost.`];
  if (budget_shown) return ["good", `Within the budget, on ${samples} held-out samples.`];
  if (budget_kept === false) return ["bad", `Over the budget, on ${samples} held-out samples.`];
  return ["warn", `Within the budget on average, but ${samples} held-out samples cannot show it.${samples_needed ? ` About ${count(samples_needed)} in all would.` : ""}`];
}

/** @param {Accuracy} report @param {View} note */
export function accuracyCard(report, note) {
  const figures = figuresOf(report);
  /** @type {Column<Figure>[]} */
  const columns = [
    ["Figure", (row) => row.label],
    ["Output", ({ output, kind }) => (kind ? [h("code", output), h("span.muted", ` as ${kind}`)] : output)],
    ["Mean", (row) => row.text(row.interval.mean), ".number"],
    ["Interval", rangeText, ".number"],
    ["Limit", limitText, ".number"],
    ["Used", ({ used }) => used !== null && [share(Math.max(0, Number(used.toFixed(2)))), bar(Math.max(0, Math.min(used, 1)), used > 1 ? "--bad" : "--series-0")], ".number.used"],
  ];
  return figures.length > 0 && card("Accuracy", note, h(".scroll.medium", { tabIndex: 0 }, table(columns, figures)));
}

/** The two answers side by side: for a folder that generates text, its texts. @param {Accuracy} report */
export function changedCard(report) {
  const examples = ("generation" in report && report.generation?.examples) || [];
  if (examples.length) return card("Texts", "Held-out prompts. The first difference is marked", table(TEXT_COLUMNS, examples));
  const samples = report.changed_samples ?? [];
  /** @param {Api<"ChangedSample">} sample @param {Api<"OutputEntry">[]} answers */
  function side({ are_probabilities, original }, answers) {
    const line = (/** @type {Api<"OutputEntry">} */ { name, value }, /** @type {number} */ at) =>
      h(
        at === 0 && name !== original[0].name ? ".answer.caution" : ".answer",
        h("span", name),
        h("span.number", typeof value === "string" ? value : are_probabilities ? `${(100 * value).toFixed(1)}%` : Number(value.toPrecision(4))),
        are_probabilities && bar(Number(value) || 0, "--series-0"),
      );
    return answers.map(line);
  }
  const subject = (/** @type {Api<"ChangedSample">} */ { sample, label, output, position }) => [
    sample,
    label !== null && `, labelled ${label}`,
    h(".muted", h("code", output), position !== null && ` at position ${position}`),
  ];
  /** @type {Column<Api<"ChangedSample">>[]} */
  const columns = [
    ["Sample", (row) => [subject(row), h(".muted", `${MEASURES[row.figure].label} ${MEASURES[row.figure].text(row.value)}`)]],
    ["Original", (row) => side(row, row.original), ".side"],
    ["Result", (row) => side(row, row.result), ".side"],
  ];
  const note = samples[0]?.are_probabilities ? "The likeliest classes" : "The elements that differ most";
  return samples.length > 0 && card(`The ${report.judged_on === "samples" ? "samples" : "generated inputs"} that changed most`, note, table(columns, samples));
}

/** @param {string} text @param {string} other */
function markedFrom(text, other) {
  const [own, others] = [text, other].map((whole) => whole.split(/(?<=\s)/));
  const same = own.findIndex((word, at) => word !== others[at]);
  return h(".written", same < 0 ? text : [own.slice(0, same).join(""), h("mark", own[same]), own.slice(same + 1).join("")]);
}

/** @type {Column<Api<"TextPair">>[]} */
const TEXT_COLUMNS = [
  ["Prompt", ({ prompt }) => h(".written.muted", prompt)],
  ["Original", ({ original, result }) => markedFrom(original, result), ".side"],
  ["Result", ({ original, result }) => (result === original ? h("span.muted", "The same") : markedFrom(result, original)), ".side"],
];

/** @param {Job} job @param {Api<"CompressReport">} compress */
export function alternativesCard(job, compress) {
  const [guide] = figuresOf(compress.alternatives?.at(-1) ?? compress);
  if (!compress.alternatives?.length || !guide) return null;
  // Where the target's device is absent, nothing is timed.
  const cost = compress.timing ? "Time" : "Size";
  const models = [
    { name: "The result", file: "model.onnx", timing: compress.timing, report: compress },
    ...compress.alternatives.map((report, at) => ({ name: `Alternative ${at + 1}`, file: report.file, timing: report.timing, report })),
  ].flatMap((model) => {
    const figure = figuresOf(model.report).find(({ key, output }) => key === guide.key && (key === "metric" || output === guide.output));
    return figure ? [{ ...model, figure }] : [];
  });
  const dots = models.map(({ name, file, timing, report, figure }) => ({
    x: timing?.time_ratio ?? report.size_ratio,
    y: figure.interval.mean,
    range: [figure.interval.low, figure.interval.high],
    series: report === compress ? 2 : 0,
    style: report.budget_kept === false ? "hollow" : undefined,
    text: name.replace(/^\w+ /, ""),
    href: artifactPath(job.id, file),
    download: true,
    title: `Download ${file}: ${(timing?.time_ratio ?? report.size_ratio).toFixed(2)}× the ${cost.toLowerCase()}, ${figure.label} ${figure.text(figure.interval.mean)}`,
  }));
  const { limit } = guide.interval;
  const across = linearAxis(`${cost}, over the original's`, dots.map(({ x }) => x), (value) => `${Number(value.toPrecision(4))}×`);
  const title = `${guide.label}, where ${guide.isSimilarity ? "higher" : "lower"} is better`;
  const up = linearAxis(title, [...dots.flatMap(({ range }) => range), limit ?? dots[0].y], (value) => String(Number(value.toPrecision(6))));
  const files = (/** @type {string} */ file) => job.artifacts.filter((name) => name === file || name === `${file}.data`);
  /** @type {Column<typeof models[0]>[]} */
  const columns = [
    ["Model", ({ name }) => name],
    ["Time", ({ timing }) => timing && `${micros(1000 * timing.after_ms)}, ${timing.time_ratio.toFixed(2)}× ± ${timing.noise.toFixed(2)}`, ".number"],
    ["Size", ({ report }) => `${report.size_ratio.toFixed(2)}×`, ".number"],
    [guide.label, ({ figure }) => [figure.text(figure.interval.mean), h("span.muted", ` (${rangeText(figure)})`)], ".number"],
    ["Budget", ({ report }) => (report.budget_shown ? "shown" : report.budget_kept === false ? "missed" : "kept, not shown")],
    ["Download", ({ file }) => files(file).map((name) => h("div", h("a.mono", { href: artifactPath(job.id, name), download: "" }, name)))],
  ];
  const key = legend([[2, "the result"], [0, "alternative"], [h("span", "○"), "over the budget"]], "Click a point to download that model");
  return card("Alternatives", `${cost} against accuracy`, plot(across, up, dots, limit), key, table(columns, models));
}

/** The cards that tell whether the result fits its target, what compression cost, and how fast it runs. */
import { h } from "../dom.js";
import { cosine, count, inputSizes, micros, plural, sentence } from "../format.js";
import { href } from "../router.js";
import { card, figure, notice, prose, table } from "../widgets.js";

const MOST_OPS = 6;
const small = (/** @type {number} */ value) => String(Number(value.toPrecision(2)));
/** @type {{key: "kl" | "score_error" | "cosine" | "top1", label: string, text: (value: number) => string, sign: number}[]} */
const ACCURACY = [
  { key: "kl", label: "KL divergence", text: small, sign: 1 },
  { key: "score_error", label: "Score error", text: small, sign: 1 },
  { key: "cosine", label: "Cosine", text: cosine, sign: -1 },
  { key: "top1", label: "Same top-1", text: (value) => `${(100 * value).toFixed(1)}%`, sign: -1 },
];

/** @param {Job} job @param {JobReport} report */
export function measuredCards(job, { target, partition, compress, benchmark }) {
  return [
    target && fit(job, target, Boolean(partition)),
    target?.float16 && !target.float16.reason && card("In real float16", null, h(".figures", accuracyFigures(target.float16))),
    compress?.status === "compressed" && compression(job, compress),
    benchmark && timing(benchmark),
  ];
}

/** @param {Job} job @param {string} tab @param {string} text @param {QueryValues} [query] */
const tabLink = (job, tab, text, query) => h("a", { href: href(`jobs/${job.id}/${tab}`, query) }, text);

/** @param {Job} job @param {Api<"TargetReport">} target @param {boolean} isPartitioned */
function fit(job, { name, fits, unsupported, approximations }, isPartitioned) {
  const approximated = [...Map.groupBy(approximations, (use) => use.description)].map(
    ([description, uses]) => ["Approximated in ", plural(uses.length, "place"), ": ", prose(sentence(description))],
  );
  if (fits) return notice("good", `✓ It fits ${name}`, "The target takes every node of the result.", ...approximated);
  const advice = [
    unsupported.some((row) => row.help) && "Choose “Run again” and make the changes below. ",
    isPartitioned ? ["The ", tabLink(job, "partitions", "partition"), " says where each node runs. "] : "With Partition on, what does not fit is left to the CPU. ",
    tabLink(job, "graph", "Show it in the graph", { colour: "target", node: unsupported[0]?.node }),
  ];
  return [notice("bad", `✕ It does not fit ${name}`, advice, ...approximated), card("What does not fit", null, h(".scroll", misfits(job, unsupported)))];
}

/** Nodes share a row if one change helps them all, or else if they have the same op. @param {Job} job @param {Api<"Unsupported">[]} unsupported */
function misfits(job, unsupported) {
  const groups = [...Map.groupBy(unsupported, ({ node, op, help, reason }) => (node ? (help ?? op) : reason)).values()];
  function ops(/** @type {Api<"Unsupported">[]} */ rows) {
    const examples = [...Map.groupBy(rows, (row) => row.op).values()].map(([first]) => first);
    const link = (/** @type {Api<"Unsupported">} */ { op, node }, /** @type {number} */ at) => [at > 0 && ", ", tabLink(job, "graph", op, { colour: "target", node })];
    return [examples.slice(0, MOST_OPS).map(link), examples.length > MOST_OPS && ` and ${examples.length - MOST_OPS} more`];
  }
  /** @type {Column<Api<"Unsupported">[]>[]} */
  const columns = [
    ["Op", (rows) => (rows[0].node ? ops(rows) : "The model")],
    ["Nodes", (rows) => rows[0].node && count(rows.length), ".number"],
    ["Why", (rows) => [rows.some(({ reason }) => reason !== rows[0].reason) && "For example: ", prose(rows[0].reason)], ".breaks"],
    ["What helps", ([first]) => first.help && prose(sentence(first.help))],
  ];
  return table(columns, groups);
}

/** @param {Job} job @param {Api<"CompressReport">} compress */
function compression(job, compress) {
  const { size_ratio, timing, layers } = compress;
  const forms = [...Map.groupBy(layers, (layer) => layer.form)].map(([form, found]) => `${count(found.length)} ${form}`);
  return card(
    "Compression",
    [`Layers: ${forms.join(", ")}. `, tabLink(job, "compression", "See each layer's form, and why")],
    h(
      ".figures",
      accuracyFigures(compress),
      figure("File size", `${size_ratio.toFixed(2)}×`, "of the original's"),
      timing && timeFigure(timing),
    ),
  );
}

/** For each figure, the worst output. A report without `outputs` has only a cosine. */
function accuracyFigures(/** @type {Api<"CompressReport" | "Float16Report">} */ { outputs = {}, metric, budget_shown, judged_on, judged_samples, samples_needed, ...plain }) {
  const parts = Object.entries(outputs).flatMap(([name, output]) => (output.parts.length ? output.parts : [{ ...output, name }]));
  /** @param {string} label @param {(value: number) => string} text @param {string} name */
  const ranged = (label, /** @type {Api<"Interval">} */ { mean, low, high, limit }, text, name) =>
    figure(label, text(mean), [`${text(low)} to ${text(high)}`, limit != null && `, limit ${limit}`, h(".clip", { title: name }, name)]);
  const figures = ACCURACY.map(({ key, label, text, sign }) => {
    const judged = parts.flatMap((part) => (part[key] ? [{ ...part, interval: part[key] }] : []));
    const [worst] = judged.sort((a, b) => sign * (b.interval.mean - a.interval.mean));
    return worst && ranged(label, worst.interval, text, `${worst.name}, as ${worst.kind}`);
  });
  const judgedOn = `on ${plural(judged_samples, budget_shown || judged_on === "samples" ? "held-out sample" : "generated input")}`;
  return [
    figure("Budget", budget_shown ? "Shown" : "Not shown", [judgedOn, samples_needed && `; about ${count(samples_needed)} samples in all would show it`]),
    figures,
    metric && ranged(`Drop in ${metric.name}`, metric.drop, small, `from ${metric.original.toPrecision(4)}`),
    !parts.length && plain.cosine != null && figure("Cosine", cosine(plain.cosine), `worst ${cosine(plain.worst_cosine ?? plain.cosine)}`),
  ];
}

function timing(/** @type {Api<"BenchmarkReport">} */ benchmark) {
  const { cpu, runtime, rounds } = benchmark;
  const method = `${plural(rounds, "round")} in ${runtime}, on one thread of ${cpu}`;
  return card("Benchmark", method, h(".figures", timeFigure(benchmark)));
}

/** Compression and the benchmark may time different input sizes, so each figure names its own. */
function timeFigure(/** @type {Api<"BenchmarkReport">} */ { before_ms, after_ms, time_ratio, noise, change, input_shapes }) {
  const verdict = `${time_ratio.toFixed(2)}× ± ${noise.toFixed(2)}, ${change === "none" ? "no change" : change}`;
  const sizes = input_shapes.map(inputSizes).filter(Boolean);
  const where = sizes.length > 0 && h(".clip", { title: sizes.join("\n") }, `on ${sizes[0]}`, sizes.length > 1 && `, and ${plural(sizes.length - 1, "other size")}`);
  return figure("Run time", `${micros(1000 * before_ms)} → ${micros(1000 * after_ms)}`, [verdict, where]);
}

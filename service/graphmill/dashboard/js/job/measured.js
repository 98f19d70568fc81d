/** The cards that tell whether the result fits its target, what compression cost, and how fast it runs. */
/** @import { Job, Report } from "../types.js" */
import { h } from "../dom.js";
import { bytes, count, inputSizes, micros, plural, sentence } from "../format.js";
import { href } from "../router.js";
import { card, figure, notice, table } from "../widgets.js";

const LAYER_COLUMNS = [
  ["Layer", ({ nodes, weight }) => nodes[0] || weight],
  ["Form", ({ form, evened }) => (evened ? `${form}, evened` : form)],
  ["Cosine lost", ({ error }) => error > 0 && error.toExponential(1), ".number"],
  ["Saved", ({ saved_bytes }) => saved_bytes > 0 && bytes(saved_bytes), ".number"],
  ["Why", ({ reason }) => reason],
];

/** @param {Job} job @param {Report} report */
export function measuredCards(job, { target, compress, benchmark }) {
  const inGraph = (/** @type {string} */ text, /** @type {object} */ query) => h("a", { href: href(`jobs/${job.id}/graph`, query) }, text);
  return [target && fit(target, inGraph), compress?.status === "compressed" && compression(compress, inGraph), benchmark && timing(benchmark)];
}

/** Nodes share a row if they have the same op and the same remedy. */
function fit({ name, fits, unsupported, approximations }, inGraph) {
  const approximated = [...Map.groupBy(approximations, (use) => use.description)].map(
    ([description, uses]) => `Approximated in ${plural(uses.length, "place")}: ${sentence(description)}`,
  );
  if (fits) return notice("good", `✓ It fits ${name}`, "The target takes every node of the result.", ...approximated);
  const groups = [...Map.groupBy(unsupported, ({ node, op, help, reason }) => (node ? `${op} ${help}` : reason)).values()];
  const columns = [
    ["Op", ([first]) => (first.node ? inGraph(first.op, { colour: "target", node: first.node }) : "The model")],
    ["Nodes", (rows) => rows[0].node && count(rows.length), ".number"],
    ["Why", ([first]) => sentence(first.reason)],
    ["What helps", ([first]) => first.help && sentence(first.help)],
  ];
  const advice = ["Turn on Partition to leave what does not fit to the CPU. ", inGraph("Show it in the graph", { colour: "target" })];
  return [
    notice("bad", `✕ It does not fit ${name}`, advice, ...approximated),
    card("What does not fit", null, h(".scroll.medium", table(columns, groups))),
  ];
}

function compression({ cosine, worst_cosine, top1, size_ratio, timing, budget_shown, judged_samples, layers }, inGraph) {
  const judgedOn = `on ${plural(judged_samples, budget_shown ? "held-out sample" : "generated input")}`;
  const forms = [...Map.groupBy(layers, (layer) => layer.form)].map(([form, found]) => `${count(found.length)} ${form}`);
  return card(
    "Compression",
    [`Layers: ${forms.join(", ")}. `, inGraph("Show them in the graph", { colour: "precision" })],
    h(
      ".figures",
      cosine != null && figure("Cosine", cosine.toFixed(4), `worst ${worst_cosine.toFixed(4)}, ${judgedOn}`),
      top1 != null && figure("Same top-1", `${(100 * top1).toFixed(1)}%`, judgedOn),
      figure("File size", `${size_ratio.toFixed(2)}×`, "of the original's"),
      timing && timeFigure(timing),
    ),
    h(".scroll.medium.ruled", { tabIndex: 0 }, table(LAYER_COLUMNS, layers)),
  );
}

function timing(benchmark) {
  const { cpu, runtime, rounds, input_shapes } = benchmark;
  const sizes = input_shapes.map(inputSizes).filter(Boolean);
  const method = [`${plural(rounds, "round")} in ONNX Runtime ${runtime}, on one thread of ${cpu}.`, sizes.length > 0 && ` Inputs: ${sizes[0]}`];
  return card("Benchmark", null, h(".figures", timeFigure(benchmark), h("p.figure.muted", method, sizes.length > 1 && `, and ${sizes.length - 1} more`)));
}

function timeFigure({ before_ms, after_ms, time_ratio, noise, change, cpu, input_shapes }) {
  const verdict = `${time_ratio.toFixed(2)}× ± ${noise.toFixed(2)}, ${change === "none" ? "no change" : change}`;
  const title = [cpu, ...input_shapes.map(inputSizes)].join("\n");
  return figure("Run time", `${micros(1000 * before_ms)} → ${micros(1000 * after_ms)}`, h("span", { title }, verdict));
}

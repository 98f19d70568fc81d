/** The cards of the stages that measure the result: compression and the benchmark. */
import { h } from "../dom.js";
import { bytes, inputSizes, micros, plural } from "../format.js";
import { card, figure, table } from "../widgets.js";

const LAYER_COLUMNS = [
  ["Layer", ({ nodes, weight }) => nodes[0] || weight],
  ["Form", ({ form, evened }) => (evened ? `${form}, evened` : form)],
  ["Cosine lost", ({ error }) => error > 0 && error.toExponential(1), ".number"],
  ["Saved", ({ saved_bytes }) => saved_bytes > 0 && bytes(saved_bytes), ".number"],
  ["Why", ({ reason }) => reason],
];

export function measuredCards({ compress, benchmark }) {
  return [compress?.status === "compressed" && compression(compress), benchmark && h(".card.figures", timeFigure(benchmark))];
}

function compression({ cosine, worst_cosine, top1, size_ratio, timing, budget_shown, judged_samples, layers }) {
  const judgedOn = `on ${plural(judged_samples, budget_shown ? "held-out sample" : "generated input")}`;
  return [
    h(
      ".card.figures",
      cosine != null && figure("Cosine", cosine.toFixed(4), `worst ${worst_cosine.toFixed(4)}, ${judgedOn}`),
      top1 != null && figure("Same top-1", `${(100 * top1).toFixed(1)}%`, judgedOn),
      figure("File size", `${size_ratio.toFixed(2)}×`, "of the original's"),
      timeFigure(timing),
    ),
    card("Compressed layers", plural(layers.length, "weight"), h(".scroll", { tabIndex: 0 }, table(LAYER_COLUMNS, layers))),
  ];
}

function timeFigure({ before_ms, after_ms, time_ratio, noise, change, cpu, input_shapes }) {
  const verdict = `${time_ratio.toFixed(2)}× ± ${noise.toFixed(2)}, ${change === "none" ? "no change" : change}`;
  const title = [cpu, ...input_shapes.map(inputSizes)].join("\n");
  return figure("Run time", `${micros(1000 * before_ms)} → ${micros(1000 * after_ms)}`, h("span", { title }, verdict));
}

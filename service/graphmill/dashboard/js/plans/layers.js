/** The compression tab: each layer's error against its gain. */
import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, micros, plural, sentence, share } from "../format.js";
import { byPrecision } from "../graph/colouring.js";
import { linearAxis, logarithmicAxis, plot } from "../plot.js";
import { href } from "../router.js";
import { bar, card, empty, swatch, table } from "../widgets.js";

/** @typedef {Api<"LayerReport">} Layer */

/** What a layer gains, by the job's goal. `base` is the number whose powers are round steps on the axis. */
const GAINS = {
  size: { title: "Bytes saved", of: (/** @type {Layer} */ layer) => layer.saved_bytes, text: bytes, base: 2 },
  speed: { title: "Time saved", of: (/** @type {Layer} */ layer) => 1000 * (layer.saved_ms ?? 0), text: micros, base: 10 },
};
/** What a layer costs. A stored report may have only the cosine. */
const COSTS = {
  budget: { title: "Share of the budget", of: (/** @type {Layer} */ layer) => layer.budget_share ?? 0, text: share },
  cosine: { title: "Cosine lost", of: (/** @type {Layer} */ layer) => layer.error, text: (/** @type {number} */ value) => (value ? value.toExponential(1) : "0") },
};

/** @type {Tab<"compress">} */
export function layersTab(data) {
  const { status, reason, goal, layers } = data.report.compress;
  if (status !== "compressed") return () => empty("The model was not compressed", h("p", sentence(reason ?? "")));
  const colouring = byPrecision(data);
  const [gain, cost] = [GAINS[goal], layers.some((layer) => layer.budget_share != null) ? COSTS.budget : COSTS.cosine];
  const nodesOf = Map.groupBy(data.layers.keys(), (node) => data.layers.get(node));
  const nameOf = (/** @type {Layer} */ layer) => layer.nodes[0] || layer.weight;
  const inGraph = (/** @type {Layer} */ layer) =>
    href(`jobs/${data.job.id}/${data.report.models ? "compression" : "graph"}`, { colour: "precision", node: nodesOf.get(layer)?.[0] ?? layer.nodes[0] });
  const costliestFirst = layers.toSorted((a, b) => cost.of(b) - cost.of(a));
  /** @returns {Column<Layer>} */
  const gainColumn = (/** @type {typeof GAINS.size} */ { title, of, text }) => [title, (layer) => text(of(layer)), ".number"];
  /** @type {Column<Layer>[]} */
  const columns = [
    ["Layer", (layer) => h("a.mono", { href: inGraph(layer) }, nameOf(layer)), ".layer"],
    ["Form", ({ form, evened, rotated }) => h("span.row", swatch(colouring.seriesOf(form)), rotated ? `${form}, rotated` : evened ? `${form}, rescaled` : form)],
    [cost.title, (layer) => cost.of(layer) > 0 && [cost.text(cost.of(layer)), bar(cost.of(layer) / cost.of(costliestFirst[0]), "--series-0")], ".number"],
    ...(goal === "speed" ? [GAINS.speed, GAINS.size] : [GAINS.size]).map(gainColumn),
    ["Why", (layer) => layer.reason],
  ];
  const across = linearAxis(gain.title, [0, ...layers.map(gain.of)], gain.text, gain.base);
  const up = logarithmicAxis(`${cost.title}, estimated`, layers.map(cost.of), cost.text);
  const all = card("Layers", `${plural(layers.length, "weight")}, the largest error first`, table(columns, costliestFirst));

  return ({ node }) => {
    // A link from the graph before the job has the name that the node had then.
    const selected = data.layers.get(node) ?? layers.find((layer) => layer.nodes.includes(node));
    const dots = layers.map((layer) => ({
      x: gain.of(layer),
      y: cost.of(layer),
      series: colouring.seriesOf(layer.form),
      href: inGraph(layer),
      title: `${nameOf(layer)}: ${layer.form}, saves ${gain.text(gain.of(layer))}. ${cost.title}: ${cost.text(cost.of(layer))}`,
      style: layer === selected ? "selected" : undefined,
    }));
    return h(
      ".sheet.stack",
      node && card("Selected layer", null, selected ? table(columns, [selected]) : h("p.body.muted", h("code", node), " reads none of the weights that are listed here.")),
      card("Error against gain", "The best layers are low and to the right", plot(across, up, dots), legend(colouring.legend, data.report.models ? "" : "Click a layer to see it in the graph")),
      all,
    );
  };
}

/** The compression tab: each layer's error against its gain. */
import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, micros, plural, sentence } from "../format.js";
import { byPrecision } from "../graph/colouring.js";
import { href } from "../router.js";
import { card, empty, swatch, table } from "../widgets.js";

/** @typedef {Api<"LayerReport">} Layer */

const MOST_TICKS = 6;
const SMALLEST_DECADE = -12;
/** What a layer gains, by the job's goal. `base` is the number whose powers are round steps on the axis. */
const GAINS = {
  size: { title: "Bytes saved", of: (/** @type {Layer} */ layer) => layer.saved_bytes, text: bytes, base: 2 },
  speed: { title: "Time saved", of: (/** @type {Layer} */ layer) => 1000 * (layer.saved_ms ?? 0), text: micros, base: 10 },
};

/** @type {Tab<"compress">} */
export function layersTab(data) {
  const { status, reason, goal, layers } = data.report.compress;
  if (status !== "compressed") return () => empty("The model was not compressed", h("p", sentence(reason ?? "")));
  const colouring = byPrecision(data);
  const gain = GAINS[goal];
  const nodesOf = Map.groupBy(data.layers.keys(), (node) => data.layers.get(node));
  const nameOf = (/** @type {Layer} */ layer) => layer.nodes[0] || layer.weight;
  const inGraph = (/** @type {Layer} */ layer) =>
    href(`jobs/${data.job.id}/graph`, { colour: "precision", node: nodesOf.get(layer)?.[0] ?? layer.nodes[0] });
  /** @returns {Column<Layer>} */
  const gainColumn = (/** @type {typeof GAINS.size} */ { title, of, text }) => [title, (layer) => text(of(layer)), ".number"];
  const points = layers.map((layer) => ({
    gain: gain.of(layer),
    error: layer.error,
    series: colouring.seriesOf(layer.form),
    href: inGraph(layer),
    title: `${nameOf(layer)}: ${layer.form}, saves ${gain.text(gain.of(layer))}, loses ${layer.error.toExponential(1)}`,
  }));
  /** @type {Column<Layer>[]} */
  const columns = [
    ["Layer", (layer) => h("a.mono", { href: inGraph(layer) }, nameOf(layer)), ".layer"],
    ["Form", ({ form, evened }) => h("span.row", swatch(colouring.seriesOf(form)), evened ? `${form}, evened` : form)],
    ["Cosine lost", ({ error }) => error > 0 && error.toExponential(1), ".number"],
    ...(goal === "speed" ? [GAINS.speed, GAINS.size] : [GAINS.size]).map(gainColumn),
    ["Why", (layer) => layer.reason],
  ];
  const view = h(
    ".sheet.stack",
    card("Error against gain", "The best layers are low and to the right", scatter(points, gain), legend(colouring.legend, "Click a layer to see it in the graph")),
    card("Layers", `${plural(layers.length, "weight")}, the largest error first`, table(columns, layers.toSorted((a, b) => b.error - a.error))),
  );
  return () => view;
}

/**
 * The error axis is logarithmic. A layer without error lies on its lower edge.
 * @param {{gain: number, error: number, series: number, href: string, title: string}[]} points
 * @param {{title: string, text: (value: number) => string, base: number}} gain
 */
function scatter(points, gain) {
  const decades = points.filter(({ error }) => error > 0).map(({ error }) => Math.max(Math.log10(error), SMALLEST_DECADE));
  const top = Math.ceil(Math.max(...decades, SMALLEST_DECADE));
  const bottom = Math.floor(Math.min(...decades, top)) - 1;
  const ticks = roundTicks(points.map((point) => point.gain), gain.base);
  const across = (/** @type {number} */ value) => `${(100 * (value - ticks[0])) / (ticks[ticks.length - 1] - ticks[0])}%`;
  const height = (/** @type {number} */ decade) => `${(100 * (decade - bottom)) / (top - bottom)}%`;
  const levels = Array.from({ length: top - bottom + 1 }, (_, at) => bottom + at);
  const dots = points.map(({ gain, error, series, href, title }) => {
    const place = { "--x": across(gain), "--y": height(error > 0 ? Math.max(Math.log10(error), SMALLEST_DECADE) : bottom) };
    return h("a.dot", { href, title, ariaLabel: title, "--colour": `var(--series-${series % 8})`, ...place });
  });
  return h(
    ".body.scatter",
    h("p.muted", "Cosine lost, estimated"),
    h(
      ".plot",
      levels.map((decade) => h(".level", { "--y": height(decade) }, h("span", decade === bottom ? "0" : `1e${decade}`))),
      ticks.map((tick) => h("span.tick", { "--x": across(tick) }, gain.text(tick))),
      dots,
    ),
    h("p.muted.number", gain.title),
  );
}

/** Evenly spaced round numbers that span zero and all the values. @param {number[]} values @param {number} base */
function roundTicks(values, base) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const least = (high - low || MOST_TICKS) / MOST_TICKS;
  const power = base ** Math.floor(Math.log(least) / Math.log(base));
  const step = power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: Math.max(last - first, 1) + 1 }, (_, at) => (first + at) * step);
}

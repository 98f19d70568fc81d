/** The compression tab: each layer's error against its gain. */
/** @import { Tab } from "../job/page.js" */
import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, micros, plural, sentence } from "../format.js";
import { byPrecision } from "../graph/colouring.js";
import { href } from "../router.js";
import { card, empty, swatch, table } from "../widgets.js";

/** @typedef {{weight: string, nodes: string[], op: string, form: string, error: number, saved_bytes: number, saved_ms: number | null, reason: string}} Layer */

const QUARTERS = [0, 0.25, 0.5, 0.75, 1];
const SMALLEST_DECADE = -12;

/** @type {Tab} */
export function layersTab(data) {
  const { status, reason, goal, layers } = data.report.compress;
  if (status !== "compressed") return () => empty("The model was not compressed", h("p", sentence(reason)));
  const colouring = byPrecision(data);
  const gain =
    goal === "speed"
      ? { title: "Time saved", of: (/** @type {Layer} */ layer) => 1000 * (layer.saved_ms ?? 0), text: micros }
      : { title: "Bytes saved", of: (/** @type {Layer} */ layer) => layer.saved_bytes, text: bytes };
  const nameOf = (/** @type {Layer} */ layer) => layer.nodes[0] || layer.weight;
  const inGraph = (/** @type {Layer} */ layer) => href(`jobs/${data.job.id}/graph`, { colour: "precision", node: colouring.nodesOf(layer)[0] });
  const points = layers.map((/** @type {Layer} */ layer) => ({
    gain: gain.of(layer),
    error: layer.error,
    series: colouring.seriesOf(layer.form),
    href: inGraph(layer),
    title: `${nameOf(layer)}: ${layer.form}, saves ${gain.text(gain.of(layer))}, loses ${layer.error.toExponential(1)}`,
  }));
  const columns = [
    ["Layer", (/** @type {Layer} */ layer) => h("a.mono", { href: inGraph(layer) }, nameOf(layer))],
    ["Form", (/** @type {Layer} */ { form }) => h("span.row", swatch(colouring.seriesOf(form)), form)],
    ["Cosine lost", (/** @type {Layer} */ { error }) => error > 0 && error.toExponential(1), ".number"],
    [gain.title, (/** @type {Layer} */ layer) => gain.text(gain.of(layer)), ".number"],
    ["Why", (/** @type {Layer} */ layer) => layer.reason],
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
 * @param {{title: string, text: (value: number) => string}} gain
 */
function scatter(points, gain) {
  const decades = points.filter(({ error }) => error > 0).map(({ error }) => Math.max(Math.log10(error), SMALLEST_DECADE));
  const top = Math.ceil(Math.max(...decades, SMALLEST_DECADE));
  const bottom = Math.floor(Math.min(...decades, top)) - 1;
  const gains = points.map((point) => point.gain);
  const left = Math.min(0, ...gains);
  const width = Math.max(0, ...gains) - left || 1;
  const height = (/** @type {number} */ decade) => `${(100 * (decade - bottom)) / (top - bottom)}%`;
  const levels = Array.from({ length: top - bottom + 1 }, (_, at) => bottom + at);
  const dots = points.map(({ gain, error, series, href, title }) => {
    const place = { "--x": `${(100 * (gain - left)) / width}%`, "--y": height(error > 0 ? Math.max(Math.log10(error), SMALLEST_DECADE) : bottom) };
    return h("a.dot", { href, title, ariaLabel: title, "--colour": `var(--series-${series % 8})`, ...place });
  });
  return h(
    ".body.scatter",
    h("p.muted", "Cosine lost, estimated"),
    h(
      ".plot",
      levels.map((decade) => h(".level", { "--y": height(decade) }, h("span", decade === bottom ? "0" : `1e${decade}`))),
      QUARTERS.map((part) => h("span.tick", { "--x": `${100 * part}%` }, gain.text(left + part * width))),
      dots,
    ),
    h("p.muted.number", gain.title),
  );
}

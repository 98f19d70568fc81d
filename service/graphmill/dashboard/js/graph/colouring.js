/** The ways to colour nodes. */
import { count } from "../format.js";
import { members } from "./layout.js";

const SERIES = 8;
/** @type {[number, string, RegExp][]} */
const FAMILIES = [
  [0, "convolution, product", /Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN/],
  [2, "normalize, pool, reduce", /Norm|Pool|Reduce|Softmax|^(Mean|Sum|ArgMax|LRN)$/],
  [1, "activation", /[Ee]lu|Sigmoid|Tanh|Swish|^(Erf|Clip|Softplus|Mish)$/],
  [4, "shape and layout", /^(Shape|Size|Rank|Reshape|Transpose|Squeeze|Unsqueeze|Flatten|Expand|Concat|Split|Slice|Gather|Pad|Tile)/],
  [3, "state", /Var(iable|Handle)|Assign|^Apply/],
  [5, "control flow", /^(If|Loop|Scan|While|Case|Switch|Merge|PartitionedCall)$/],
];

export function byOp() {
  const of = (/** @type {Item} */ { op }) => FAMILIES.filter((family) => family[2].test(op)).map(([series]) => ({ series }))[0];
  return { legend: FAMILIES, of };
}

/** @returns {Colouring} */
export function byRule(/** @type {JobData} */ { rules }) {
  const names = [...Map.groupBy(rules.values(), (rule) => rule)].sort((a, b) => b[1].length - a[1].length).map(([rule]) => rule);
  const series = (/** @type {string} */ rule) => Math.min(names.indexOf(rule), SERIES - 1);
  /** @type {LegendEntry[]} */
  const legend = names.slice(0, SERIES).map((rule, at) => [at, at === SERIES - 1 && names.length > SERIES ? "other rules" : rule]);
  return { legend, of: ({ name }) => rules.has(name) && { series: series(rules.get(name) ?? ""), text: `Changed by ${rules.get(name)}` } };
}

/** For the graph as it came. `after` is the result's layout. @returns {Colouring} @param {import("./layout.js").Layout} after */
export function byFate(/** @type {JobData} */ { rules, layers }, after) {
  function of(/** @type {Item} */ { name }) {
    if (!after.nodes.has(name)) return { series: 5, text: "Removed or replaced" };
    const rule = rules.get(name) ?? (layers.get(name)?.saved_bytes ? "compress" : "");
    return rule !== "" && { series: 0, text: `Changed by ${rule}` };
  }
  return { legend: [[5, "removed or replaced"], [0, "changed"]], of };
}

/** @returns {Colouring & {seriesOf(kind: string): number}} */
export function byPartition(/** @type {DataWith<"partition">} */ { parts, job, report }) {
  const used = new Set(report.partition.clusters.map((part) => part.kind));
  /** @type {string[]} */
  const preferred = job.spec.partition.engines?.map((/** @type {Json} */ engine) => engine.name) ?? ["static"];
  const kinds = [...new Set([...preferred.filter((kind) => used.has(kind)), ...used])];
  function of(/** @type {Item} */ { name }) {
    const part = parts.get(name);
    return part && { series: kinds.indexOf(part.kind), text: `Part ${part.id}, ${part.kind}`, mark: `p${part.id}` };
  }
  return { legend: kinds.map((kind, at) => [at, kind]), of, seriesOf: (kind) => kinds.indexOf(kind) };
}

/** @returns {Colouring} */
export function byStream(/** @type {DataWith<"streams">} */ { tasks, report }) {
  function of(/** @type {Item} */ { name }) {
    const stream = tasks.get(name)?.stream;
    return stream !== undefined && { series: stream, text: `Stream ${stream}`, mark: `s${stream}` };
  }
  return { legend: report.streams.streams.map(({ id }) => [id, `stream ${id}`]), of };
}

/** @param {Api<"TargetReport">} target How one side of the job fits the target. @returns {Colouring} */
export function byTarget({ fits, unsupported, approximations }) {
  const looks = new Map();
  for (const { node, description } of approximations) looks.set(node, { series: 1, text: `Approximated: ${description}`, mark: "≈" });
  for (const { node, reason } of unsupported) looks.set(node, { series: 5, text: `Does not fit: ${reason}`, mark: "✕" });
  const misfits = new Set(unsupported.map(({ node }) => node).filter(Boolean)).size;
  /** @type {LegendEntry[]} */
  const legend = misfits ? [[5, `does not fit (${count(misfits)})`]] : [];
  for (const { node, reason } of unsupported) if (!node) legend.push(["✕ ", `the model as a whole does not fit: ${reason}`]);
  if (!legend.length) legend.push([null, fits ? "every node fits" : "the model as a whole does not fit"]);
  if (approximations.some(({ node }) => node)) legend.push([1, "approximated"]);
  return { legend, of: ({ name }) => looks.get(name) };
}

/** Layers are coloured by the form of their weights. @returns {Colouring & {seriesOf(form: string): number}} */
export function byPrecision(/** @type {DataWith<"compress">} */ { report, layers }) {
  const forms = [...new Set(report.compress.layers.map(({ form }) => form))].sort();
  const seriesOf = (/** @type {string} */ form) => (form === "float32" ? SERIES - 1 : forms.filter((other) => other !== "float32").indexOf(form));
  function of(/** @type {Item} */ { name }) {
    const layer = layers.get(name);
    return layer && { series: seriesOf(layer.form), text: layer.form };
  }
  return { legend: forms.map((form) => [seriesOf(form), form]), of, seriesOf };
}

/** What a canvas needs of a colouring. A group shows its members' colours, each by its share. @returns {Look} @param {Colouring} colouring */
export function lookOf(colouring) {
  const known = new WeakMap();
  function sharesOf(/** @type {Item} */ item) {
    const nodes = item.kind === "group" ? members(item) : item.kind === "node" ? [item] : [];
    const bySeries = Map.groupBy(nodes.flatMap((node) => colouring.of(node) || []), ({ series }) => series);
    return [...bySeries].map(([series, found]) => ({ series, share: found.length / nodes.length })).sort((a, b) => b.share - a.share);
  }
  const own = (/** @type {Item} */ item) => (item.kind === "node" && colouring.of(item)) || null;
  return {
    shares: (item) => known.get(item) ?? known.set(item, sharesOf(item)).get(item),
    mark: (item) => own(item)?.mark,
    caption: (item) => own(item)?.text,
  };
}

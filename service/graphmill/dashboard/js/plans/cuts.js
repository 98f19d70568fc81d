/** The panel beside the graph of parts: why the cuts are there, for the whole or for one part. */
import { artifactPath } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, micros, plural, sentence } from "../format.js";
import { nodeLink } from "../job/inspector.js";
import { hrefWith } from "../router.js";
import { cross, facts, section, swatch, table } from "../widgets.js";

const partLink = (/** @type {number} */ id) => h("a", { href: hrefWith({ cluster: id, view: null }) }, `part ${id}`);

/** The stage that sets the pipeline's pace: by the measured times if there are any. @param {Api<"PartitionReport">} plan */
export function slowestStage({ stages, clusters }) {
  const time = (/** @type {Api<"Cluster">} */ stage) => stage.measured_us ?? Number(stage.compute_us) + Number(stage.transfer_us);
  return stages && clusters.length > 1 ? clusters.reduce((slowest, stage) => (time(stage) > time(slowest) ? stage : slowest)) : null;
}

export function cutExplanation(/** @type {DataWith<"partition">} */ { report }, /** @type {{seriesOf(kind: string): number}} */ colouring) {
  const plan = report.partition;
  const kind = (/** @type {string} */ name) => h("span.row", swatch(colouring.seriesOf(name)), name);
  const path = (/** @type {Api<"PathStep">[]} */ steps) =>
    table([["Kind", (step) => kind(step.kind)], ["Enters at", (step) => [step.op, nodeLink(step.first, { cluster: null })], ".name"]], steps);
  const slowest = slowestStage(plan);
  /** @type {(Column<Api<"Cluster">> | false)[]} */
  const parts = [
    ["Part", (part) => [partLink(part.id), part === slowest && [" ", h("span.badge.warn", "slowest")]]],
    !plan.stages && ["Kind", (part) => kind(part.kind)],
    ["Nodes", (part) => count(part.nodes.length), ".number"],
    plan.stages ? ["Simulated", (stage) => micros(Number(stage.compute_us) + Number(stage.transfer_us)), ".number"] : ["Weights", (part) => bytes(part.weight_bytes), ".number"],
    !!plan.stages?.measured && ["Measured", (stage) => micros(Number(stage.measured_us)), ".number"],
  ];
  const slow = plan.stages?.bottleneck;
  return [
    slow && section("What holds the balance back", h("p", nodeLink(slow.node), ` (${slow.op}) takes ${Math.round(100 * slow.share)}% of all the time.`)),
    plan.unsupported_ops.length > 0 && savings(plan.unsupported_ops),
    plan.clusters.length > 1 && section(
      "Why this many",
      plan.lower_bound_reason && h("p", sentence(plan.lower_bound_reason)),
      plan.forcing_path.length > 1 && h(".scroll", path(plan.forcing_path)),
    ),
    plan.rival_path.length > 0 && section("And a path that starts with the other kind", h(".scroll", path(plan.rival_path))),
    section("Parts, in running order", table(parts.filter((column) => column !== false), plan.clusters)),
  ];
}

function savings(/** @type {Api<"OpSaving">[]} */ ops) {
  const [best] = ops;
  const saved = (/** @type {Api<"OpSaving">} */ { parts_saved }) => (parts_saved === null ? "not tried" : count(parts_saved).replace("-", "−"));
  const advice =
    best.parts_saved && best.parts_saved > 0
      ? ["Supporting ", h("strong", best.op), ` on the first engine would save ${plural(best.parts_saved, "part")}.`]
      : "No single op is known to save a part.";
  /** @type {Column<Api<"OpSaving">>[]} */
  const columns = [["Op", (row) => row.op], ["Nodes", (row) => count(row.nodes), ".number"], ["Parts saved", saved, ".number"]];
  return section("Most worth supporting", h("p", advice), h(".scroll.short", table(columns, ops)));
}

export function partDetails(/** @type {DataWith<"partition">} */ { job, report, reasons }, /** @type {Api<"Cluster">} */ part, /** @type {{node: string, inGraph?: string, close: () => void}} */ { node, inGraph, close }) {
  const plan = report.partition;
  const head = h(
    "section",
    h(".row", h("h2.grow", `Part ${part.id}`), cross("Close", close)),
    facts([
      ["Kind", part === slowestStage(plan) ? `${part.kind}, the slowest` : part.kind],
      ["Nodes", count(part.nodes.length)],
      ["Weights", bytes(part.weight_bytes)],
      part.compute_us != null && ["Simulated", `${micros(part.compute_us)}, and ${micros(part.transfer_us ?? 0)} in transfers`],
      part.measured_us && ["Measured", `${micros(part.measured_us)} on ${plan.stages?.costs?.cpu}`],
      part.file && ["File", h("a.mono", { href: artifactPath(job.id, part.file), download: "" }, part.file)],
      part.nodes.includes(node) && ["Selected node", h("code", node)],
    ]),
    inGraph && h("div", h("a.button.small", { href: inGraph }, "Show its nodes in the graph")),
  );
  const edges = plan.edges.filter((edge) => edge.source === part.id || edge.target === part.id);
  const end = (/** @type {Api<"ClusterEdge">} */ edge) => (edge.target === part.id ? ["from ", partLink(edge.source)] : ["to ", partLink(edge.target)]);
  const tensors = (/** @type {Api<"ClusterEdge">} */ edge) => h("span", { title: edge.tensors.join("\n") }, count(edge.tensors.length));
  return [
    head,
    section("Why it is cut here", whyCut(plan, part, reasons)),
    edges.length > 0 && section("Edges", table([["", end], ["Tensors", tensors, ".number"], ["Bytes", (edge) => bytes(edge.bytes), ".number"]], edges)),
    section("Nodes", table([["Name", (name) => nodeLink(name)]], part.nodes)),
  ];
}

/** @param {Api<"PartitionReport">} plan @param {Api<"Cluster">} part @param {Map<string, string>} reasons */
function whyCut(plan, part, reasons) {
  if (plan.clusters.length === 1) return h("p", "It is not cut: this is the only part.");
  const capped = [part, plan.by === "stages" ? plan.clusters[part.id + 1] : null].find((one) => one?.forced_by_cap);
  if (capped?.forced_by_cap) return h("p", `The cap on weights forced the cut before part ${capped.id}. ${sentence(capped.forced_by_cap)}`);
  if (plan.by === "stages") return h("p", "It is one stage of the pipeline. Unless the graph marks its own stages, the cuts keep the slowest one short.");
  const list = (/** @type {string[]} */ names) => {
    const groups = [...Map.groupBy(names.filter((name) => reasons.has(name)), (name) => reasons.get(name))];
    const entry = (/** @type {any[]} */ [reason, [first, ...rest]]) =>
      h("li", h("p", reason), nodeLink(first, { cluster: null }), rest.length > 0 && h("span.muted", ` and ${count(rest.length)} more`));
    return groups.length > 0 && h("ul.scroll.short", groups.map(entry));
  };
  const [own, beside] = [list(part.nodes), list([part.id + 1, part.id - 1].flatMap((id) => plan.clusters[id]?.nodes ?? []))];
  if (own) return own;
  if (beside) return [h("p", `The parts just before and after it cannot be ${part.kind}:`), beside];
  return h("p", "The nodes' own marks, or a cap on weights, keep it apart from the parts beside it.");
}

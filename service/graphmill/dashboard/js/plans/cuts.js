/** The panel beside the graph of parts: why the cuts are there, for the whole or for one part. */
import { artifactPath } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, micros, plural, sentence } from "../format.js";
import { nodeLink } from "../job/inspector.js";
import { hrefWith } from "../router.js";
import { cross, facts, section, swatch, table } from "../widgets.js";

const partLink = (id) => h("a", { href: hrefWith({ cluster: id, view: null }) }, `part ${id}`);

export function cutExplanation({ report }, colouring) {
  const plan = report.partition;
  const kind = (name) => h("span.row", swatch(colouring.seriesOf(name)), name);
  const path = (steps) =>
    table([["Kind", (step) => kind(step.kind)], ["Enters at", (step) => [step.op, nodeLink(step.first, { cluster: null })], ".name"]], steps);
  const parts = [
    ["Part", (part) => partLink(part.id)],
    ...(plan.stages ? [] : [["Kind", (part) => kind(part.kind)]]),
    ["Nodes", (part) => count(part.nodes.length), ".number"],
    plan.stages ? ["Simulated", (stage) => micros(stage.compute_us + stage.transfer_us), ".number"] : ["Weights", (part) => bytes(part.weight_bytes), ".number"],
    ...(plan.stages?.measured ? [["Measured", (stage) => micros(stage.measured_us), ".number"]] : []),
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
    section("Parts, in running order", table(parts, plan.clusters)),
  ];
}

function savings(ops) {
  const [best] = ops;
  const saved = ({ parts_saved }) => (parts_saved === null ? "not tried" : count(parts_saved).replace("-", "−"));
  const advice =
    best.parts_saved > 0
      ? ["Supporting ", h("strong", best.op), ` on the first engine would save ${plural(best.parts_saved, "part")}.`]
      : "No single op is known to save a part.";
  const columns = [["Op", (row) => row.op], ["Nodes", (row) => count(row.nodes), ".number"], ["Parts saved", saved, ".number"]];
  return section("Most worth supporting", h("p", advice), h(".scroll.short", table(columns, ops)));
}

export function partDetails({ job, report, reasons }, part, { node, inGraph, close }) {
  const plan = report.partition;
  const head = h(
    "section",
    h(".row", h("h2.grow", `Part ${part.id}`), cross("Close", close)),
    facts([
      ["Kind", part.kind],
      ["Nodes", count(part.nodes.length)],
      ["Weights", bytes(part.weight_bytes)],
      part.compute_us !== null && ["Simulated", `${micros(part.compute_us)}, and ${micros(part.transfer_us)} in transfers`],
      part.measured_us && ["Measured", `${micros(part.measured_us)} on ${plan.stages.costs.cpu}`],
      part.file && ["File", h("a.mono", { href: artifactPath(job.id, part.file), download: "" }, part.file)],
      part.nodes.includes(node) && ["Selected node", h("code", node)],
    ]),
    inGraph && h("div", h("a.button.small", { href: inGraph }, "Show its nodes in the graph")),
  );
  const edges = plan.edges.filter((edge) => edge.source === part.id || edge.target === part.id);
  const end = (edge) => (edge.target === part.id ? ["from ", partLink(edge.source)] : ["to ", partLink(edge.target)]);
  const tensors = (edge) => h("span", { title: edge.tensors.join("\n") }, count(edge.tensors.length));
  return [
    head,
    section("Why it is cut here", whyCut(plan, part, reasons)),
    edges.length > 0 && section("Edges", table([["", end], ["Tensors", tensors, ".number"], ["Bytes", (edge) => bytes(edge.bytes), ".number"]], edges)),
    section("Nodes", table([["Name", (name) => nodeLink(name)]], part.nodes)),
  ];
}

function whyCut(plan, part, reasons) {
  if (plan.clusters.length === 1) return h("p", "It is not cut: this is the only part.");
  const capped = [part, plan.by === "stages" && plan.clusters[part.id + 1]].find((one) => one?.forced_by_cap);
  if (capped) return h("p", `The cap on weights forced the cut before part ${capped.id}. ${sentence(capped.forced_by_cap)}`);
  if (plan.by === "stages") return h("p", "It is one stage of the pipeline. Unless the graph marks its own stages, the cuts keep the slowest one short.");
  const list = (names) => {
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

import { edgeSigns, legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, count, micros, plural, ratio } from "../format.js";
import { GraphCanvas } from "../graph/canvas.js";
import { byPartition, lookOf } from "../graph/colouring.js";
import { standingIn } from "../graph/layout.js";
import { change, go, href, route } from "../router.js";
import { figure } from "../widgets.js";
import { assumptions } from "./assumptions.js";
import { cutExplanation, partDetails, slowestStage } from "./cuts.js";

const HINT = "Click a part for its reasons · double-click to see its nodes";

/** The selected part is the query's `cluster`, or else the one that holds its `node`. @type {Tab<"partition">} */
export function partitionsTab(data, signal) {
  const plan = data.report.partition;
  const colouring = byPartition(data);
  const graphOf = (/** @type {Item} */ item) => href(`jobs/${data.job.id}/graph`, { group: "cluster", colour: "partition", view: item.opens[0].id, node: route().query.node });
  /** @type {ConstructorParameters<typeof GraphCanvas>[1]} */
  const actions = {
    choose: (item) => change({ cluster: item?.cluster, view: canvas.view?.id, ...(item ? {} : { node: null }) }, { replace: true }),
    open(/** @type {Item} */ item) {
      if (item.target) change({ view: item.target.view.id, cluster: item.target.cluster });
      else if (item.kind !== "group") return;
      else if (item.opens[0].items.some((inner) => inner.cluster !== undefined)) change({ view: item.opens[0].id });
      else go(graphOf(item));
    },
    up: (owner) => change({ view: owner.view.id }),
  };
  const canvas = new GraphCanvas("Graph of the parts", actions, signal);
  /** @type {ReturnType<typeof partPicture> | undefined} */
  let picture;

  /** Returns the picture and its legend. @param {Query} query @param {Api<"Cluster"> | undefined} part */
  function drawing(query, part) {
    const { value: layout, error } = data.layout("after", "cluster");
    if (!layout) return [canvas.covered("parts", error, () => data.loader.retry())];
    picture ??= partPicture(layout, plan, colouring);
    const item = picture.items.get(part?.id);
    const view = layout.views[Number(query.view)] ?? item?.view ?? layout.views[0];
    return [canvas.render(view, { ...picture.look, selected: standingIn(view, item) }), legend([...colouring.legend, ...edgeSigns(view)], HINT)];
  }

  return (query) => {
    const part = plan.clusters[Number(query.cluster)] ?? data.parts.get(query.node);
    const bench = h(".bench", summary(plan), assumptions(data.report, plan, plan.stages?.costs), drawing(query, part));
    const item = part && picture?.items.get(part.id);
    const inGraph = item && graphOf(item);
    const details = part ? partDetails(data, part, { node: query.node, inGraph, close: () => actions.choose(null) }) : cutExplanation(data, colouring);
    return h(".workbench", bench, h("aside.panel.wide", { ariaLabel: "Cuts", tabIndex: -1 }, h(".stack", { key: part?.id }, details)));
  };
}

/** Over 600 parts are folded into runs, so an edge's bytes go to the edge between the items that hold its ends. @param {import("../graph/layout.js").Layout} layout @param {Api<"PartitionReport">} plan @param {Colouring} colouring */
function partPicture(layout, plan, colouring) {
  const parts = layout.views.flatMap((view) => view.items.filter((item) => item.cluster !== undefined));
  const items = new Map(parts.map((item) => [item.cluster, item]));
  const totals = new Map();
  const key = (/** @type {Item} */ from, /** @type {Item} */ to) => `${from.view.id} ${from.index} ${to.index}`;
  for (const edge of plan.edges) {
    let [from, to] = [items.get(edge.source), items.get(edge.target)];
    while (from && !standingIn(from.view, to)) from = from.view.owner;
    to = (from && standingIn(from.view, to)) ?? undefined;
    if (!from || !to) continue;
    const [size, tensors] = totals.get(key(from, to)) ?? [0, 0];
    totals.set(key(from, to), [size + edge.bytes, tensors + edge.tensors.length]);
  }
  function edgeLabel(/** @type {Edge} */ { from, to, control }) {
    const [size, tensors] = (!control && totals.get(key(from, to))) || [0, 0];
    return size ? bytes(size) : tensors > 0 && plural(tensors, "tensor");
  }
  const slowest = slowestStage(plan);
  const kind = (/** @type {Item} */ item) => (slowest && item.cluster === slowest.id ? "slowest" : plan.clusters[item.cluster ?? -1]?.kind);
  return { items, look: { ...lookOf(colouring), edgeLabel, mark: kind, caption: kind } };
}

function summary(/** @type {Api<"PartitionReport">} */ plan) {
  const total = plan.clusters.length;
  const measured = plan.stages?.measured;
  const unsized = plan.unsized_tensors > 0 && `and ${plural(plan.unsized_tensors, "tensor")} of unknown size`;
  const refined = plan.crossing_bytes_unrefined > plan.crossing_bytes && `${bytes(plan.crossing_bytes_unrefined)} before refining`;
  return h(
    ".figures",
    figure("Parts", count(total), `by ${plan.by}`),
    figure("Lower bound", count(plan.lower_bound), total === plan.lower_bound ? "the count is optimal" : "there cannot be fewer"),
    figure("Bytes crossing", bytes(plan.crossing_bytes), unsized || refined || `on ${plural(plan.edges.length, "edge")}`),
    plan.stages && figure("Slowest, simulated", micros(plan.stages.slowest_us), `${ratio(plan.stages.slowest_us, plan.stages.lower_bound_us)} its lower bound`),
    measured && figure("Slowest, measured", micros(measured.slowest_us), `${ratio(measured.slowest_us, measured.even_share_us)} an even share`),
  );
}

import { unlessAborted } from "../api.js";
import { edgeSigns, legend } from "../canvas/legend.js";
import { fill, h } from "../dom.js";
import { bytes, count, micros, plural, ratio } from "../format.js";
import { GraphCanvas } from "../graph/canvas.js";
import { byPartition, lookOf } from "../graph/colouring.js";
import { standingIn } from "../graph/layout.js";
import { change, go, href, route } from "../router.js";
import { figure } from "../widgets.js";
import { clusterDetails, cutExplanation } from "./cuts.js";

const HINT = "Click a cluster for its reasons · double-click to see its nodes";

/** The selected cluster is the query's `cluster`, or else the one that holds its `node`. */
export function partitionsTab(data, signal) {
  const plan = data.report.partition;
  const colouring = byPartition(data);
  const graphOf = (item) => href(`jobs/${data.job.id}/graph`, { group: "cluster", colour: "partition", view: item.opens[0].id, node: route().query.node });
  const actions = {
    choose: (item) => change({ cluster: item?.cluster, view: canvas.view?.id, ...(item ? {} : { node: null }) }, { replace: true }),
    open(item) {
      if (item.target) change({ view: item.target.view.id, cluster: item.target.cluster });
      else if (item.kind !== "group") return;
      else if (item.opens[0].items.some((inner) => inner.cluster !== undefined)) change({ view: item.opens[0].id });
      else go(graphOf(item));
    },
    up: (owner) => change({ view: owner.view.id }),
  };
  const canvas = new GraphCanvas("Graph of the clusters", actions, signal);
  canvas.cover("Laying out the clusters…", h("progress"));
  const panel = h("aside.panel.wide.stack", { ariaLabel: "Cuts" });
  const key = h(".legend");
  const picture = data.layout("after", "cluster").then((layout) => clusterPicture(layout, plan, colouring));

  function update(query) {
    const cluster = plan.clusters[query.cluster] ?? data.clusters.get(query.node);
    const open = async () => go(graphOf((await picture).items.get(cluster.id)));
    fill(panel, cluster ? clusterDetails(data, cluster, query.node, open) : cutExplanation(data, colouring));
    const draw = ({ layout, items, look }) => {
      const item = items.get(cluster?.id);
      const view = layout.views[query.view] ?? item?.view ?? layout.views[0];
      fill(key, legend([...colouring.legend, ...edgeSigns(view)], HINT));
      canvas.show(view, { ...look, selected: standingIn(view, item) });
    };
    picture.then(draw, unlessAborted((error) => canvas.cover(h("h2", "The clusters cannot be drawn"), error.message)));
  }
  return { element: h(".workbench", h(".bench", summary(plan), canvas.element, key), panel), update };
}

/** Over 600 clusters are folded into runs, so an edge's bytes go to the edge between the items that hold its ends. */
function clusterPicture(layout, plan, colouring) {
  const clusters = layout.views.flatMap((view) => view.items.filter((item) => item.cluster !== undefined));
  const items = new Map(clusters.map((item) => [item.cluster, item]));
  const totals = new Map();
  const key = (from, to) => `${from.view.id} ${from.index} ${to.index}`;
  for (const edge of plan.edges) {
    let [from, to] = [items.get(edge.source), items.get(edge.target)];
    while (from && !standingIn(from.view, to)) from = from.view.owner;
    if (!from) continue;
    to = standingIn(from.view, to);
    const [size, tensors] = totals.get(key(from, to)) ?? [0, 0];
    totals.set(key(from, to), [size + edge.bytes, tensors + edge.tensors.length]);
  }
  function edgeLabel({ from, to, control }) {
    const [size, tensors] = (!control && totals.get(key(from, to))) || [0, 0];
    return size ? bytes(size) : tensors > 0 && plural(tensors, "tensor");
  }
  const kind = (item) => plan.clusters[item.cluster]?.kind;
  return { layout, items, look: { ...lookOf(colouring), edgeLabel, mark: kind, caption: kind } };
}

function summary(plan) {
  const total = plan.clusters.length;
  const unsized = plan.unsized_tensors > 0 && `and ${plural(plan.unsized_tensors, "tensor")} of unknown size`;
  const refined = plan.crossing_bytes_unrefined > plan.crossing_bytes && `${bytes(plan.crossing_bytes_unrefined)} before refining`;
  return h(
    ".figures",
    figure("Clusters", count(total), `by ${plan.by}`),
    figure("Lower bound", count(plan.lower_bound), total === plan.lower_bound ? "the count is optimal" : "there cannot be fewer"),
    figure("Bytes crossing", bytes(plan.crossing_bytes), unsized || refined || `on ${plural(plan.edges.length, "edge")}`),
    plan.stages && figure("Slowest stage, simulated", micros(plan.stages.slowest_us), `${ratio(plan.stages.slowest_us, plan.stages.lower_bound_us)} its lower bound`),
  );
}

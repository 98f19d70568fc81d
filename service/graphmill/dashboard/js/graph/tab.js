import { unlessAborted } from "../api.js";
import { edgeSigns, legend } from "../canvas/legend.js";
import { fill, h, latestOnly, refill } from "../dom.js";
import { Inspector } from "../job/inspector.js";
import { change, route } from "../router.js";
import { button, segments, select } from "../widgets.js";
import { GraphCanvas } from "./canvas.js";
import { byFate, byOp, byPartition, byRule, byStream, lookOf } from "./colouring.js";
import { standingIn } from "./layout.js";
import { searchBox } from "./search.js";

const HINT = "Drag or scroll to pan · Ctrl+scroll to zoom · double-click to open";
const COLOURINGS = { op: byOp, rule: byRule, partition: byPartition, stream: byStream };

/** The query has side, colour and group; `node` is selected in every tab, and `view` and `item` index this layout. */
export function graphTab(data, signal) {
  let layout;
  const canvas = new GraphCanvas("Graph", { choose, open, up: (owner) => show(owner, { replace: false }) }, signal);
  const inspector = new Inspector(data, signal);
  const [controls, key] = [h(".row.wrap"), h(".legend")];
  const search = searchBox(() => layout?.nodes.values() ?? [], (node) => (show(node), canvas.scene.canvas.focus()), signal);
  const looks = new Map();

  function show(item, options = { replace: true }) {
    const isNode = layout.nodes.get(item.name) === item;
    change({ view: item.view.id, node: isNode ? item.name : null, item: isNode ? null : item.index }, options);
  }
  function choose(item) {
    if (item) show(item);
    else change({ view: canvas.view?.id, node: null, item: null }, { replace: true });
  }
  function open(item) {
    if (item.target) show(item.target, { replace: false });
    else if (item.opens.length) change({ view: item.opens[0].id, item: null });
  }

  async function draw(signal, query) {
    const choice = choices(data.report, query);
    refill(controls, toolbar(data.report, choice));
    const { side, group, colour } = choice;
    const needed = [data.layout(side, group), side === "before" && colour === "rule" && data.layout("after", group)];
    const waiting = setTimeout(() => signal.aborted || canvas.cover("Laying out the graph…", h("progress")), layout ? 120 : 0);
    const [found, after] = await Promise.all(needed).finally(() => clearTimeout(waiting));
    signal.throwIfAborted();
    const switched = layout !== found;
    layout = found;
    const name = `${side} ${colour}`;
    if (!looks.has(name)) {
      const colouring = after ? byFate(data, after) : COLOURINGS[colour](data);
      looks.set(name, { ...lookOf(colouring), legend: colouring.legend });
    }
    const look = looks.get(name);
    const node = layout.nodes.get(query.node);
    const namesake = switched && layout.views.find((view) => view.owner?.name === canvas.view?.owner?.name);
    const view = layout.views[query.view] ?? node?.view ?? (namesake || layout.views[0]);
    if (view === namesake && view.owner && !query.view) change({ view: view.id }, { replace: true });
    const item = view.items[query.item];
    fill(key, legend([...look.legend, ...edgeSigns(view)], HINT));
    if (item) inspector.showItem(item, side, open);
    else inspector.showNode(query.node, side, node);
    canvas.show(view, { ...look, selected: item ?? standingIn(view, node) });
  }

  const failed = (error) => canvas.cover(h("h2", "The graph cannot be drawn"), error.message, button("Try again", () => update(route().query)));
  const update = latestOnly(signal, (signal, query) => draw(signal, query).catch(unlessAborted(failed)));
  return { element: h(".workbench", h(".bench", h(".toolbar", controls, search), canvas.element, key), inspector.element), update };
}

/** Clusters and streams are the result's, so the graph as it came cannot be coloured or grouped by them. */
function options(report, side) {
  const planned = (section) => side === "after" && report[section];
  return {
    colour: [["op", "Op"], report.optimize && ["rule", "Changed by a rule"], planned("partition") && ["partition", "Partition"], planned("streams") && ["stream", "Stream"]].filter(Boolean),
    group: [["scope", "Name scope"], planned("partition") && ["cluster", "Cluster"], ["order", "Node order"]].filter(Boolean),
  };
}

function choices(report, query) {
  const side = query.side === "before" ? "before" : "after";
  const pick = (name) => {
    const offered = options(report, side)[name];
    return (offered.find(([value]) => value === query[name]) ?? offered[0])[0];
  };
  return { side, colour: pick("colour"), group: pick("group") };
}

function toolbar(report, { side, colour, group }) {
  const offered = options(report, side);
  const anew = (changes) => change({ ...changes, view: null, item: null });
  return [
    segments("Graph", [["before", "Before"], ["after", "After"]], side, (side) => anew({ side })),
    h("label", "Colour", select(offered.colour, colour, (colour) => change({ colour }, { replace: true }), { "data-key": "colour" })),
    h("label", "Group", select(offered.group, group, (group) => anew({ group }), { "data-key": "group" })),
  ];
}

import { edgeSigns, legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { itemPanel, lookUp, nodePanel } from "../job/inspector.js";
import { change, route } from "../router.js";
import { segments, select } from "../widgets.js";
import { GraphCanvas } from "./canvas.js";
import { byFate, byOp, byPartition, byPrecision, byRule, byStream, byTarget, lookOf } from "./colouring.js";
import { counterpart, standingIn } from "./layout.js";
import { newSearch, searchBox } from "./search.js";

/** @typedef {{side: string, colour: string, group: string}} Choice */

const HINT = "Drag or scroll to pan · Ctrl+scroll to zoom · double-click to open";
/** @type {Record<string, (data: any) => Colouring>} */
const COLOURINGS = { op: byOp, rule: byRule, partition: byPartition, stream: byStream, precision: byPrecision };

/**
 * The query has side, colour and group; `node` is selected in every tab, and `view` and `item` index this layout.
 * @type {Tab}
 */
export function graphTab(data, signal) {
  const canvas = new GraphCanvas("Graph", { choose, open, up: (owner) => show(owner, { replace: false }) }, signal);
  const search = newSearch(signal);
  const looks = new Map();

  function show(/** @type {Item} */ item, options = { replace: true }) {
    const { side, group } = choices(data.report, route().query);
    const isNode = data.layout(side, group).value?.nodes.get(item.name) === item;
    change({ view: item.view.id, node: isNode ? item.name : null, item: isNode ? null : item.index }, options);
  }
  function choose(/** @type {Item | null} */ item) {
    if (item) show(item);
    else change({ view: canvas.view?.id, node: null, item: null }, { replace: true });
  }
  function open(/** @type {Item} */ item) {
    if (item.target) show(item.target, { replace: false });
    else if (item.opens.length) change({ view: item.opens[0].id, item: null });
  }
  function chooseAndFocus(/** @type {Item | null} */ item) {
    choose(item);
    canvas.scene.canvas.focus();
  }
  function goToMatch(/** @type {import("./search.js").Match} */ { name, item }) {
    canvas.revealAgain();
    if (item) choose(item);
    else change({ node: name, view: null, item: null }, { replace: true });
    canvas.scene.canvas.focus();
  }

  /** Goes to another side or grouping, and there to the same place: the selected node, or else the nodes or the branch in sight. @param {QueryValues} changes */
  async function switchLayout(changes) {
    const [earlier, selected, place] = [canvas.view, canvas.look?.selected, canvas.place()];
    change({ ...changes, view: null, item: null });
    const [address, { side, group }] = [location.hash, choices(data.report, route().query)];
    const next = data.layout(side, group);
    await next.done;
    if (!earlier || !next.value || location.hash !== address) return;
    const { nodes } = next.value;
    const followed = selected?.kind === "node" ? nodes.get(selected.name) : undefined;
    const inSight = place.spots.find(({ item }) => item.kind === "node" && nodes.has(item.name));
    const view = (followed ?? (inSight && nodes.get(inSight.item.name)))?.view ?? counterpart(earlier, next.value);
    canvas.keep(place, view);
    if (!followed) change({ view: view.id }, { replace: true });
  }

  /** Two colourings of the input need another answer: the result's layout, or how the input fits the target. */
  function basisFor(/** @type {Choice} */ { side, colour, group }) {
    if (side === "after") return [];
    if (colour === "rule") return [data.layout("after", group)];
    return colour === "target" ? [data.fit(side)] : [];
  }

  function colouringFor(/** @type {string} */ colour, /** @type {any} */ basis) {
    if (colour === "target") return byTarget((basis ?? data.report).target);
    return basis ? byFate(data, basis) : COLOURINGS[colour](data);
  }

  function lookFor(/** @type {Choice} */ { side, colour }, /** @type {any} */ basis) {
    const name = `${side} ${colour}`;
    if (!looks.has(name)) {
      const colouring = colouringFor(colour, basis);
      looks.set(name, { ...lookOf(colouring), legend: colouring.legend });
    }
    return looks.get(name);
  }

  /** Returns the picture, its legend and the panel. @param {Query} query @param {Choice} choice */
  function contents(query, choice) {
    const { side, group } = choice;
    const needed = [data.layout(side, group), ...basisFor(choice)];
    const error = needed.find((layout) => layout.error)?.error;
    if (needed.some((layout) => !layout.value)) return [canvas.covered("graph", error, () => data.loader.retry())];
    const [layout, basis] = needed.map(({ value }) => /** @type {any} */ (value));
    const look = lookFor(choice, basis);
    const node = layout.nodes.get(query.node);
    // A selected node that is not drawn, such as a Constant, leads to its first reader, or leaves the open view as it is.
    const near = query.node && !node ? layout.nodes.get(firstReader(data, side, query.node)) : undefined;
    const kept = query.node && layout.views.includes(canvas.view) ? canvas.view : layout.views[0];
    const view = layout.views[Number(query.view)] ?? (node ?? near)?.view ?? kept;
    const item = view.items[Number(query.item)];
    const close = () => chooseAndFocus(null);
    return [
      canvas.render(view, { ...look, selected: item ?? standingIn(view, node), near: standingIn(view, near) }),
      legend([...look.legend, ...edgeSigns(view)], HINT),
      item ? itemPanel(data, item, { side, open, close }) : nodePanel(data, query.node, { side, item: node, close }),
    ];
  }

  return (query) => {
    const choice = choices(data.report, query);
    const graph = { data, side: choice.side, layout: data.layout(choice.side, choice.group).value };
    const tools = h(".toolbar", toolbar(data.report, choice, switchLayout), searchBox(search, graph, goToMatch));
    const [picture, key, panel] = contents(query, choice);
    return h(".workbench", h(".bench", tools, picture, key), panel);
  };
}

const firstReader = (/** @type {JobData} */ data, /** @type {string} */ side, /** @type {string} */ name) => lookUp(data, side, name).node?.outputs[0]?.readers[0];

/** Precision, parts and streams are the result's, so the graph as it came cannot be coloured or grouped by them. @param {JobReport} report @param {string} side */
function options(report, side) {
  const planned = (/** @type {"compress" | "partition" | "streams"} */ section) => side === "after" && report[section];
  return {
    colour: [
      ["op", "Op"],
      report.optimize && ["rule", "Changed by a rule"],
      report.target && ["target", "Fit to the target"],
      planned("compress") && report.compress?.status === "compressed" && ["precision", "Precision"],
      planned("partition") && ["partition", "Part"],
      planned("streams") && ["stream", "Stream"],
    ].filter(Array.isArray),
    group: [["scope", "Name scope"], planned("partition") && ["cluster", "Part"], ["order", "Node order"]].filter(Array.isArray),
  };
}

function choices(/** @type {JobReport} */ report, /** @type {Query} */ query) {
  const side = query.side === "before" ? "before" : "after";
  const pick = (/** @type {"colour" | "group"} */ name) => {
    const offered = options(report, side)[name];
    return (offered.find(([value]) => value === query[name]) ?? offered[0])[0];
  };
  return { side, colour: pick("colour"), group: pick("group") };
}

function toolbar(/** @type {JobReport} */ report, /** @type {Choice} */ { side, colour, group }, /** @type {(changes: QueryValues) => void} */ switchLayout) {
  const offered = options(report, side);
  return [
    segments("Graph", [["before", "Before"], ["after", "After"]], side, (side) => switchLayout({ side })),
    h("label", "Colour", select(offered.colour, colour, (colour) => change({ colour }, { replace: true }))),
    h("label", "Group", select(offered.group, group, (group) => switchLayout({ group }))),
  ];
}

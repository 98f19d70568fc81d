import { plural } from "../format.js";

/** A layout from the server, with its left-out defaults filled in, and the links that the views follow. */
export class Layout {
  /** The item of each node, by name. @type {Map<string, Item>} */
  nodes = new Map();
  /** The items of the inputs and outputs. @type {Item[]} */
  ports = [];

  constructor(/** @type {Api<"GraphLayout">} */ { views }) {
    /** @type {LayoutView[]} */
    this.views = views.map((view, id) => Object.assign({ width: 0, height: 0, items: [], edges: [] }, view, { id }));
    const itemAt = (/** @type {number[] | null | undefined} */ place) => (place ? this.views[place[0]].items[place[1]] : undefined);
    for (const view of this.views) {
      view.owner = itemAt(view.parent);
      view.items.forEach((item, index) => {
        Object.assign(item, { view, index, op: item.op ?? "", size: item.size ?? 1, x: item.x ?? 0 });
        item.opens = (views[view.id].items[index].opens ?? []).map((id) => this.views[id]);
        item.target = itemAt(item.stands_for);
        if (item.kind === "node" && !this.nodes.has(item.name)) this.nodes.set(item.name, item);
        if (item.kind === "input" || item.kind === "output") this.ports.push(item);
      });
      for (const edge of view.edges) {
        Object.assign(edge, { from: view.items[edge.source], to: view.items[edge.target] });
        if (!edge.bends) for (const end of [edge.from, edge.to]) end.unrouted = (end.unrouted ?? 0) + 1;
      }
    }
  }
}

/** The views from the whole graph down to this one. @param {LayoutView} view */
export function trail(view) {
  const views = [view];
  while (views[0].owner) views.unshift(views[0].owner.view);
  return views;
}

/** The view of `layout` that shows the same branch or group as a view of another layout, or else the nearest around it. @param {LayoutView} view @param {Layout} layout */
export function counterpart(view, layout) {
  const branchOf = (/** @type {LayoutView} */ view) => trail(view).findLast(({ owner }) => owner?.kind === "node");
  const identity = (/** @type {LayoutView} */ view) => JSON.stringify([branchOf(view)?.owner?.name, branchOf(view)?.title, view.owner?.kind, view.title]);
  const views = new Map(layout.views.map((view) => [identity(view), view]));
  return trail(view).map((outer) => views.get(identity(outer))).findLast(Boolean) ?? layout.views[0];
}

/** The item of `view` that is this item, or that holds it. @param {LayoutView} view @param {Item | null | undefined} item */
export function standingIn(view, item) {
  while (item && item.view !== view) item = item.view.owner;
  return item ?? null;
}

/** The nodes in a group, without those of their subgraphs. @param {Item} group */
export function members(group) {
  const [nodes, pending] = [/** @type {Item[]} */ ([]), [group]];
  for (let next = pending.pop(); next; next = pending.pop()) {
    for (const item of next.opens[0].items) {
      if (item.kind === "group") pending.push(item);
      else if (item.kind === "node") nodes.push(item);
    }
  }
  return nodes;
}

export function kindOf(/** @type {Item} */ { kind, op, size }) {
  return { node: op, group: plural(size, "node"), outside: "Outside this view", input: "Graph input", output: "Graph output" }[kind];
}

export const shortName = (/** @type {string} */ name) => name.slice(name.lastIndexOf("/", name.length - 2) + 1);

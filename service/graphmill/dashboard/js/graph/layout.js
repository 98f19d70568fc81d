/** A layout from the server, with its left-out defaults filled in, and the links that the views follow. */
export class Layout {
  /** The item of each node, by name. */
  nodes = new Map();
  /** The items of the inputs and outputs. */
  ports = [];

  constructor({ views }) {
    this.views = views.map((view, id) => ({ width: 0, height: 0, items: [], edges: [], ...view, id }));
    const itemAt = (place) => place && this.views[place[0]].items[place[1]];
    for (const view of this.views) {
      view.owner = itemAt(view.parent);
      view.items.forEach((item, index) => {
        Object.assign(item, { view, index, op: item.op ?? "", size: item.size ?? 1, x: item.x ?? 0 });
        item.opens = (item.opens ?? []).map((id) => this.views[id]);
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

/** The views from the whole graph down to this one. */
export function trail(view) {
  const views = [];
  for (; view; view = view.owner?.view) views.unshift(view);
  return views;
}

/** The view of `layout` that shows the same branch or group as a view of another layout, or else the nearest around it. */
export function counterpart(view, layout) {
  const branchOf = (view) => trail(view).findLast(({ owner }) => owner?.kind === "node");
  const identity = (view) => JSON.stringify([branchOf(view)?.owner.name, branchOf(view)?.title, view.owner?.kind, view.title]);
  const views = new Map(layout.views.map((view) => [identity(view), view]));
  return trail(view).map((outer) => views.get(identity(outer))).findLast(Boolean) ?? layout.views[0];
}

/** The item of `view` that is this item, or that holds it. */
export function standingIn(view, item) {
  while (item && item.view !== view) item = item.view.owner;
  return item ?? null;
}

/** The nodes in a group, without those of their subgraphs. */
export function members(group) {
  const [nodes, pending] = [[], [group]];
  while (pending.length) {
    for (const item of pending.pop().opens[0].items) {
      if (item.kind === "group") pending.push(item);
      else if (item.kind === "node") nodes.push(item);
    }
  }
  return nodes;
}

export const shortName = (name) => name.slice(name.lastIndexOf("/", name.length - 2) + 1);

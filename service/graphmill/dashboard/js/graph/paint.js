/** Draws one view of a layout. Only what is on the screen is drawn, and text only where it can be read. */
import { arrowhead, fitText, tag } from "../canvas/draw.js";
import { palette } from "../canvas/palette.js";
import { plural } from "../format.js";

const BEND_REACH = 16;
const TEXT_SCALE = 0.42;

/** @param {Context} context @param {import("../canvas/scene.js").Scene} scene @param {LayoutView} view @param {Look} look */
export function paintView(context, scene, view, look) {
  const scale = scene.scaleX;
  const [left, top] = [-scene.left / scale, -scene.top / scale];
  const [right, bottom] = [left + scene.width / scale, top + scene.height / scale];
  context.translate(scene.left, scene.top);
  context.scale(scale, scale);
  const edges = view.edges.filter(({ from, to }) => Math.max(from.y, to.y) > top && Math.min(from.y, to.y) < bottom);
  paintEdges(context, edges, look, scale);
  for (const item of view.items) {
    const visible = item.x + item.width > left && item.x - item.width < right && item.y + 30 > top && item.y - 30 < bottom;
    if (visible) paintItem(context, item, look, scale);
  }
}

/** @param {Context} context @param {Edge[]} edges @param {Look} look @param {number} scale */
function paintEdges(context, edges, look, scale) {
  const colours = palette();
  const touches = (/** @type {Edge} */ edge) => [look.selected, look.hovered].some((item) => item === edge.from || item === edge.to);
  /** @param {Edge[]} chosen @param {string} colour @param {number} width */
  function stroke(chosen, colour, width) {
    Object.assign(context, { strokeStyle: colour, fillStyle: colour });
    context.lineWidth = Math.max(width, (0.6 * width) / scale);
    for (const edge of chosen) {
      edge.shape ??= shapeOf(edge);
      context.setLineDash(edge.control ? [5, 4] : []);
      context.stroke(edge.shape.path);
      if (scale > 0.3) context.fill(edge.shape.head);
    }
    context.setLineDash([]);
  }
  stroke(edges.filter((edge) => edge.bends), colours.edge, 1);
  stroke(edges.filter(touches), colours.accent, 1.8);
  if (!look.edgeLabel || scale < TEXT_SCALE) return;
  context.font = `10px ${colours.sans}`;
  const taken = /** @type {Point[]} */ ([]);
  for (const edge of [...edges.filter(touches), ...edges.filter((edge) => edge.bends && !touches(edge))]) {
    const text = look.edgeLabel(edge);
    const free = (/** @type {Point} */ [x, y]) => taken.every(([otherX, otherY]) => Math.abs(x - otherX) > 46 || Math.abs(y - otherY) > 15);
    const spot = text && edge.shape?.labelSpots.find(free);
    if (!spot) continue;
    taken.push(spot);
    tag(context, text, ...spot, touches(edge) ? colours.accent : colours.muted, colours.page);
  }
}

function shapeOf(/** @type {Edge} */ { from, to, bends, control }) {
  const way = to.y >= from.y ? 1 : -1;
  // An edge leaves from the side of the box that it is heading for. Upward and control edges keep clear of the rest.
  const aside = (way < 0 ? 9 : 0) + (control ? -7 : 0);
  const port = (/** @type {Item} */ item, /** @type {number} */ toward) => item.x + aside + Math.max(-1, Math.min(1, (toward - item.x) / 260)) * (item.width / 2 - 16);
  const via = bends ?? [];
  const start = [port(from, via[0]?.[0] ?? to.x), from.y + (way * from.height) / 2];
  const end = [port(to, via.at(-1)?.[0] ?? from.x), to.y - (way * to.height) / 2];
  const passes = via.flatMap(([x, y]) => [[x + aside / 2, y - way * BEND_REACH], [x + aside / 2, y + way * BEND_REACH]]);
  const points = [start, ...passes, [end[0], end[1] - way * 4]];
  const [path, head, labelSpots] = [new Path2D(), new Path2D(), /** @type {Point[]} */ ([])];
  path.moveTo(start[0], start[1]);
  for (let at = 1; at < points.length; at++) {
    const [[x1, y1], [x2, y2]] = [points[at - 1], points[at]];
    if (x1 === x2) path.lineTo(x2, y2);
    else path.bezierCurveTo(x1, (y1 + y2) / 2, x2, (y1 + y2) / 2, x2, y2);
    if (at < 5) labelSpots.push([(x1 + x2) / 2, (y1 + y2) / 2]);
  }
  if (via.length) labelSpots.push(...labelSpots.splice(0, 1));
  arrowhead(head, end[0], end[1], 0, way, 4.5);
  return { path, head, labelSpots };
}

/** @param {Context} context @param {Item} item @param {Look} look @param {number} scale */
function paintItem(context, item, look, scale) {
  const colours = palette();
  const { width, height, kind } = item;
  const [x, y] = [item.x - width / 2, item.y - height / 2];
  const shares = look.shares(item);
  const series = shares.length === 1 && shares[0].share === 1 ? shares[0].series : null;
  const selected = item === look.selected;
  if (scale < 0.25) {
    context.fillStyle = selected ? colours.text : shares.length ? colours.solid(shares[0].series) : colours["line-strong"];
    context.fillRect(x, y, Math.max(width, 2 / scale), Math.max(height, 1.5 / scale));
    return;
  }
  const boxed = kind === "node" || kind === "group";
  function box(/** @type {number} */ offset, grow = 0) {
    context.beginPath();
    context.roundRect(x + offset - grow, y - offset - grow, width + 2 * grow, height + 2 * grow, (boxed ? 5 : 12) + grow);
  }
  context.lineWidth = 1;
  context.strokeStyle = series === null ? colours[kind === "node" ? "line-strong" : "edge"] : colours.solid(series);
  context.fillStyle = series !== null ? colours.tint(series) : colours[kind === "node" ? "surface" : kind === "outside" ? "page" : "raised"];
  context.setLineDash(kind === "outside" ? [2, 2] : []);
  for (const offset of item.opens.length ? [3, 0] : [0]) {
    box(offset);
    context.fill();
    context.stroke();
  }
  context.setLineDash([]);
  if (series === null) paintShares(context, shares, x + 8, y + height - 7, width - 16);
  if (selected || item === look.hovered) {
    box(0, 2);
    context.lineWidth = Math.max(1, 1 / scale) * (selected ? 2 : 1);
    context.strokeStyle = selected ? colours.text : colours.accent;
    context.stroke();
  }
  if (scale >= TEXT_SCALE) paintText(context, item, look, series === null && shares.length ? -2 : 0);
}

/** @param {Context} context @param {ReturnType<Look["shares"]>} shares @param {number} x @param {number} y @param {number} width */
function paintShares(context, shares, x, y, width) {
  for (const { series, share } of shares) {
    context.fillStyle = palette().solid(series);
    context.fillRect(x, y, share * width, 3);
    x += share * width;
  }
}

/** @param {Context} context @param {Item} item @param {Look} look @param {number} lift */
function paintText(context, item, look, lift) {
  const colours = palette();
  /** @param {string} text @param {string} font @param {string} colour @param {number} dy */
  function write(text, font, colour, dy, keepEnd = true) {
    Object.assign(context, { font: `${font} ${colours.sans}`, fillStyle: colour, textAlign: "center" });
    context.fillText(fitText(context, text, item.width - 10, keepEnd), item.x, item.y + dy + lift);
  }
  const name = item.label ?? item.name;
  if (item.kind === "node" || item.kind === "group") {
    const [title, note] = item.kind === "node" ? [item.op, name] : [name, plural(item.size, "node")];
    write(title, "600 12px", colours.text, -6, item.kind === "group");
    write(note, "10px", colours.muted, 8);
  } else {
    write(name, "11px", item.kind === "outside" ? colours.muted : colours.text, 0.5);
  }
  if (item.unrouted) paintTag(context, item, `+${item.unrouted}`, 1);
  const mark = look.mark(item);
  if (mark) paintTag(context, item, mark, -1);
}

/** On the top right corner of the box, or with `side` 1 on the bottom right. @param {Context} context @param {Item} item @param {string} mark @param {number} side */
function paintTag(context, item, mark, side) {
  const colours = palette();
  context.font = `600 9px ${colours.sans}`;
  const text = fitText(context, mark, item.width / 2);
  const width = context.measureText(text).width + 8;
  const [x, y] = [item.x + item.width / 2 + 6 - width, item.y + side * (item.height / 2 + 1) - 6];
  context.beginPath();
  context.roundRect(x, y, width, 12, 6);
  Object.assign(context, { fillStyle: colours.surface, strokeStyle: colours["line-strong"], lineWidth: 1 });
  context.fill();
  context.stroke();
  context.fillStyle = colours.text;
  context.fillText(text, x + width / 2, y + 6.5);
}

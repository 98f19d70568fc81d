import { arrowhead, fitText, line, tag } from "../canvas/draw.js";
import { palette } from "../canvas/palette.js";
import { micros, plural } from "../format.js";
import { shortName } from "../graph/layout.js";
import { Chart, timeTick } from "./chart.js";

export const [ORDINARY, CRITICAL] = [0, 1];
const [THINNEST_LANE, THICKEST_LANE] = [26, 84];
const MOST_WAITS = 120;

/** @typedef {Box & {task: Api<"Assignment">}} TaskBox */

/** A lane for each stream, with time across. @extends {Chart<TaskBox>} */
export class Timeline extends Chart {
  lanes = /** @type {Api<"StreamSummary">[]} */ ([]);
  waits = /** @type {TaskBox[][]} */ ([]);
  graph = /** @type {string | null} */ (null);

  constructor(/** @type {DataWith<"streams">} */ data, /** @type {AbortSignal} */ signal) {
    super("Timeline of the streams", signal);
    this.data = data;
  }

  /** `graph` is empty for the root graph. @param {string} graph */
  setGraph(graph) {
    if (graph === this.graph) return;
    this.graph = graph;
    const plan = this.data.report.streams;
    const tasks = plan.assignments.filter((task) => task.graph === graph);
    const used = new Set(tasks.map((task) => task.stream));
    this.lanes = plan.streams.filter((stream) => used.has(stream.id));
    const laneOf = new Map(this.lanes.map((stream, at) => [stream.id, at]));
    const boxes = tasks.map((task) => {
      const lane = laneOf.get(task.stream) ?? 0;
      return { node: task.node, task, x0: task.start_us, x1: task.end_us, y0: lane + 0.22, y1: lane + 0.78 };
    });
    const byNode = new Map(boxes.map((box) => [box.node, box]));
    this.waits = plan.events.filter((event) => event.graph === graph).map((event) => [event.record_after, event.wait_before].flatMap((node) => byNode.get(node) ?? []));
    this.bound = graph ? null : plan.lower_bound_us;
    const end = boxes.reduce((end, box) => Math.max(end, box.x1), 0);
    this.setBoxes(boxes.sort((a, b) => a.x0 - b.x0), { x: end * 1.01 || 1, y: this.lanes.length || 1 });
  }

  fittingScale() {
    const { x, y } = super.fittingScale();
    return { x, y: Math.max(THINNEST_LANE, Math.min(THICKEST_LANE, y)) };
  }

  constrain() {
    this.scene.scaleY = this.fittingScale().y;
    super.constrain();
  }

  /** @param {number} factor @param {number} x @param {number} y */
  zoom(factor, x, y) {
    super.zoom(factor, x, y, {});
  }

  describe(/** @type {TaskBox} */ { node, task }) {
    const alone = this.data.alone.get(node);
    const notes = [alone && `${micros(alone)} alone: it shares the device`, this.data.critical.has(node) && "On the critical path"];
    return [node, `${micros(task.end_us - task.start_us)}, from ${micros(task.start_us)}`, ...notes.filter(Boolean)].join("\n");
  }

  paintAxes(/** @type {Context} */ context) {
    const { left, top, width, height } = this.plot;
    this.paintTimeAxis(context, timeTick);
    context.textAlign = "left";
    this.lanes.forEach(({ id, engine, label }, lane) => {
      const [middle, bottom, note] = [this.y(lane + 0.5), Math.round(this.y(lane + 1)) + 0.5, label ?? engine];
      if (middle < top || middle > top + height) return;
      line(context, 16, bottom, left + width, bottom, palette().line);
      context.fillStyle = palette().text;
      context.fillText(`stream ${id}`, 16, middle - (note ? 6 : 0));
      context.fillStyle = palette().muted;
      if (note) context.fillText(fitText(context, note, left - 22), 16, middle + 6);
    });
    this.#paintHiddenLanes(context);
    context.fillStyle = palette().muted;
    if (this.#waitsInSight().length > MOST_WAITS) context.fillText("Zoom in, or select a node, to see the waits", left + 40, top + height + 35);
    if (this.bound && this.x(this.bound) >= left && this.x(this.bound) <= left + width) {
      const x = this.x(this.bound);
      line(context, x, top, x, top + height + 10, palette().text, [5, 4]);
      tag(context, `lower bound ${micros(this.bound)}`, Math.min(x, left + width - 48), top + height + 19, palette().text, palette().surface);
    }
  }

  /** Says how many lanes lie above and below the plot. @param {Context} context */
  #paintHiddenLanes(context) {
    const { left, top, height } = this.plot;
    const middles = this.lanes.map((_, lane) => this.y(lane + 0.5));
    const [above, below] = [middles.filter((y) => y < top).length, middles.filter((y) => y > top + height).length];
    context.fillStyle = palette().accent;
    if (above) context.fillText(`↑ ${above} more`, 16, top - 13);
    if (below) context.fillText(`↓ ${plural(below, "more stream")}: drag up to see`, left + 40, top + height + 19);
  }

  paintPlot(/** @type {Context} */ context) {
    const colours = palette();
    const marked = /** @type {[number, number, number, number, boolean][]} */ ([]);
    context.textAlign = "left";
    for (const [box, x, y, width, height] of this.visible()) {
      const series = this.data.critical.has(box.node) ? CRITICAL : ORDINARY;
      context.fillStyle = width > 2 ? colours.tone(series) : colours.solid(series);
      context.fillRect(x, y, width > 3 ? width - 1 : width, height);
      context.fillStyle = colours.solid(series);
      context.fillRect(x, y + height - 2, width > 3 ? width - 1 : width, 2);
      if (width > 30) {
        context.fillStyle = colours.text;
        context.fillText(fitText(context, shortName(box.node), width - 7, true), x + 3, y + height / 2);
      }
      if (box.node === this.selected || box === this.scene.hovered) marked.push([x, y, width, height, box.node === this.selected]);
    }
    this.#paintWaits(context);
    for (const rectangle of marked) this.outline(context, ...rectangle);
  }

  #waitsInSight() {
    const inSight = (/** @type {number} */ time) => this.x(time) >= this.inset.left && this.x(time) <= this.scene.width;
    return this.waits.filter(([from, to]) => inSight(from.x1) || inSight(to.x0));
  }

  /** Too many waits at once would hide the tasks, so then only the selected node's are drawn. @param {Context} context */
  #paintWaits(context) {
    const inSight = this.#waitsInSight();
    const own = inSight.filter((ends) => ends.some((box) => box.node === this.selected || box === this.scene.hovered));
    for (const waits of [inSight.length > MOST_WAITS ? [] : inSight, own]) {
      const [colour, alpha] = waits === own ? [palette().text, 1] : [palette().muted, 0.55];
      Object.assign(context, { strokeStyle: colour, fillStyle: colour, globalAlpha: alpha });
      for (const [from, to] of waits) {
        const down = to.y0 > from.y0;
        const [x1, y1, x2, y2] = [this.x(from.x1), this.y(down ? from.y1 : from.y0), this.x(to.x0), this.y(down ? to.y0 : to.y1)];
        line(context, x1, y1, x2, y2, colour);
        const head = new Path2D();
        arrowhead(head, x2, y2, x2 - x1, y2 - y1, 4);
        context.fill(head);
      }
    }
  }
}

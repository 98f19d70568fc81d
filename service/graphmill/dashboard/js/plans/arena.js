import { fitText, line, tag } from "../canvas/draw.js";
import { palette } from "../canvas/palette.js";
import { bytes, count } from "../format.js";
import { shortName } from "../graph/layout.js";
import { Chart, timeTick } from "./chart.js";

export const [OWN, IN_PLACE, VARYING, PEAK] = [0, 1, 3, 5];

/** @typedef {Box & {buffer: Api<"Buffer">}} BufferBox */

/** Each buffer from its first write to its last read, with offset 0 at the bottom. @extends {Chart<BufferBox>} */
export class Arena extends Chart {
  constructor(/** @type {Api<"MemoryReport">} */ plan, /** @type {AbortSignal} */ signal) {
    super("Memory arena", signal);
    this.plan = plan;
    this.timed = plan.buffers.every((buffer) => buffer.start_us !== null);
    this.ceiling = (plan.arena_bytes || 1) * 1.14;
    this.boxes = plan.buffers.map((buffer) => ({
      node: buffer.producer,
      buffer,
      x0: this.timed ? Number(buffer.start_us) : buffer.first_step,
      x1: this.timed ? Number(buffer.end_us) : buffer.last_step + 1,
      y0: this.ceiling - buffer.offset - buffer.bytes,
      y1: this.ceiling - buffer.offset,
    }));
    this.extent = { x: this.boxes.reduce((end, box) => Math.max(end, box.x1), 0) || 1, y: this.ceiling };
    this.peak = peakOf(this.boxes, plan.alignment);
  }

  describe(/** @type {BufferBox} */ { buffer }) {
    const lines = [buffer.tensor, `${bytes(buffer.bytes)} at offset ${count(buffer.offset)}`, `Written by ${buffer.producer}`];
    const notes = [buffer.reuses && `In place of ${buffer.reuses}`, buffer.bounded && "Its size depends on the data, and is at most this", buffer.observed && "Its size was seen in one run, and is not proved"];
    return [...lines, ...notes.filter(Boolean)].join("\n");
  }

  paintAxes(/** @type {Context} */ context) {
    const { left, top, width, height } = this.plot;
    if (this.timed) this.paintTimeAxis(context, timeTick);
    else this.paintTimeAxis(context, (step) => `step ${count(step)}`, 1);
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(36 / this.scene.scaleY)));
    const lowest = this.ceiling - (top + height - this.scene.top) / this.scene.scaleY;
    const exact = step * 100 < lowest;
    context.textAlign = "right";
    for (let offset = Math.max(0, Math.ceil(lowest / step - 1e-6)) * step; this.y(this.ceiling - offset) >= top; offset += step) {
      const y = Math.round(this.y(this.ceiling - offset)) + 0.5;
      line(context, left - 4, y, left + width, y, palette().line);
      context.fillText(exact ? count(offset) : bytes(offset), left - 8, y);
    }
    this.#paintPeakLabel(context);
  }

  /** It stands below the plot, where it hides no buffer. @param {Context} context */
  #paintPeakLabel(context) {
    const [{ left, top, width, height }, colours, x] = [this.plot, palette(), this.x(this.peak.at)];
    if (x < left || x > left + width) return;
    line(context, x, top + height, x, top + height + 10, colours.solid(PEAK));
    const text = `${this.timed ? "simulated peak" : "peak"} ${bytes(this.peak.bytes)}`;
    tag(context, text, Math.max(left + 110, Math.min(left + width - 60, x)), top + height + 19, colours.solid(PEAK), colours.surface);
  }

  paintPlot(/** @type {Context} */ context) {
    const colours = palette();
    const marked = /** @type {[number, number, number, number, boolean][]} */ ([]);
    context.textAlign = "left";
    for (const [box, x, y, width, height] of this.visible()) {
      const series = box.buffer.bounded || box.buffer.observed ? VARYING : box.buffer.reuses ? IN_PLACE : OWN;
      const roomy = width > 2.5 && height > 2.5;
      context.fillStyle = roomy ? colours.tint(series) : colours.solid(series);
      context.fillRect(x, y, width, height);
      context.strokeStyle = colours.solid(series);
      if (roomy) context.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
      context.fillStyle = colours.text;
      if (width > 40 && height > 15) context.fillText(fitText(context, shortName(box.node), width - 8, true), x + 4, y + height / 2);
      if (box.node === this.selected || box === this.scene.hovered) marked.push([x, y, width, height, box.node === this.selected]);
    }
    for (const rectangle of marked) this.outline(context, ...rectangle);
    const { left, top, width, height } = this.plot;
    const y = this.y(this.ceiling - this.plan.lower_bound_bytes);
    line(context, left, y, left + width, y, colours.text, [5, 4]);
    const x = this.x(this.peak.at);
    const boundLabelAt = x < left + width / 2 ? left + width - 70 : left + 70;
    tag(context, `lower bound ${bytes(this.plan.lower_bound_bytes)}`, boundLabelAt, y < top ? y : Math.max(y - 10, top + 8), colours.text, colours.surface);
    line(context, x, top, x, top + height, colours.solid(PEAK));
  }
}

/** Where on the time axis the most bytes are live, how many, and in which buffers. Sizes are aligned, as they are in the lower bound. @param {BufferBox[]} boxes @param {number} alignment */
function peakOf(boxes, alignment) {
  const sizeOf = (/** @type {Api<"Buffer">} */ buffer) => Math.ceil(buffer.bytes / alignment) * alignment;
  const ends = new Map(boxes.map(({ buffer, x1 }) => [buffer.tensor, x1]));
  // A buffer that overwrites its input adds nothing until that input ends.
  const changes = boxes.flatMap(({ buffer, x0, x1 }) => [[Math.max(x0, ends.get(buffer.reuses ?? "") ?? 0), sizeOf(buffer)], [x1, -sizeOf(buffer)]]);
  changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let [live, most, at] = [0, 0, 0];
  for (const [index, [time, change]] of changes.entries()) {
    live += change;
    if (live > most) [most, at] = [live, (time + changes[index + 1][0]) / 2];
  }
  // The buffers of a subgraph all have their owner's step, and may share bytes.
  const buffers = boxes.filter(({ x0, x1 }) => x0 <= at && at <= x1).map(({ buffer }) => buffer);
  let [covered, reached] = [0, 0];
  for (const buffer of buffers.sort((a, b) => a.offset - b.offset)) {
    const end = buffer.offset + sizeOf(buffer);
    covered += Math.max(0, end - Math.max(buffer.offset, reached));
    reached = Math.max(reached, end);
  }
  return { at, bytes: covered, buffers };
}

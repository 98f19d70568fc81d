/** What the timeline and the arena share: a plot with axes, which zooms on each axis by itself. */
import { line } from "../canvas/draw.js";
import { palette } from "../canvas/palette.js";
import { Scene, steppingKeys } from "../canvas/scene.js";
import { change } from "../router.js";

const MOST_ZOOM = 1e7;

/** @template {Box} B */
export class Chart {
  inset = { left: 90, top: 26, right: 18, bottom: 44 };
  extent = { x: 1, y: 1 };
  boxes = /** @type {B[]} */ ([]);
  selected = /** @type {string | undefined} */ (undefined);

  constructor(/** @type {string} */ label, /** @type {AbortSignal} */ signal) {
    const first = () => this.boxes.findLast((box) => box.node === this.selected);
    const lastOfEachNode = () => [...new Map(this.boxes.map((box) => [box.node, box])).values()];
    this.keys = steppingKeys(lastOfEachNode, first, (box) => this.choose(box));
    this.scene = new Scene(label, this, signal);
  }

  /** @param {string | undefined} node The selected node. */
  render(node) {
    return this.scene.render(".chart", () => this.#select(node));
  }

  get plot() {
    const { left, top, right, bottom } = this.inset;
    return { left, top, width: Math.max(1, this.scene.width - left - right), height: Math.max(1, this.scene.height - top - bottom) };
  }

  x = (/** @type {number} */ value) => this.scene.left + value * this.scene.scaleX;
  y = (/** @type {number} */ value) => this.scene.top + value * this.scene.scaleY;

  setBoxes(/** @type {B[]} */ boxes, /** @type {{x: number, y: number}} */ extent) {
    Object.assign(this, { boxes, extent });
    this.scene.measure();
    this.scene.fit();
  }

  /** Brings the node into sight, if it is not. @param {string | undefined} node */
  #select(node) {
    const box = node !== this.selected && this.boxes.find((box) => box.node === node);
    this.selected = node;
    this.scene.measure();
    if (box) {
      const { left, top, width, height } = this.plot;
      if (this.x(box.x1) < left || this.x(box.x0) > left + width) this.scene.left += left + width / 2 - this.x(box.x0);
      if (this.y(box.y1) < top || this.y(box.y0) > top + height) this.scene.top += top + height / 2 - this.y(box.y0);
    }
    this.scene.redraw();
  }

  choose(/** @type {Box | null} */ box) {
    change({ node: box?.node }, { replace: true });
  }

  /** A double click zooms in on a box. @param {Box | null} box */
  open(box) {
    if (box) this.scene.zoom(Math.max(2, this.plot.width / 6 / (this.x(box.x1) - this.x(box.x0) || 1)), this.x((box.x0 + box.x1) / 2));
  }

  fittingScale() {
    return { x: this.plot.width / this.extent.x, y: this.plot.height / this.extent.y };
  }

  fit() {
    const { x, y } = this.fittingScale();
    Object.assign(this.scene, { scaleX: x, scaleY: y, left: this.inset.left, top: this.inset.top });
  }

  resized(/** @type {number} */ oldWidth, /** @type {number} */ oldHeight) {
    const { left, top, right, bottom } = this.inset;
    if (oldWidth <= left + right || oldHeight <= top + bottom) return this.fit();
    this.scene.scale(this.plot.width / (oldWidth - left - right), this.plot.height / (oldHeight - top - bottom), left, top);
  }

  /** @param {number} factor @param {number} x @param {number} y */
  zoom(factor, x, y, { shiftKey = false }) {
    const least = this.fittingScale();
    const allowed = (/** @type {number} */ now, /** @type {number} */ least) => Math.max(least, Math.min(least * MOST_ZOOM, now * factor)) / now;
    if (shiftKey) this.scene.scale(1, allowed(this.scene.scaleY, least.y), x, y);
    else this.scene.scale(allowed(this.scene.scaleX, least.x), 1, x, y);
  }

  constrain() {
    const { scene, extent } = this;
    const { left, top, width, height } = this.plot;
    scene.left = Math.min(left, Math.max(left + width - extent.x * scene.scaleX, scene.left));
    scene.top = Math.min(top, Math.max(top + height - extent.y * scene.scaleY, scene.top));
  }

  at(/** @type {number} */ x, /** @type {number} */ y) {
    if (x < this.inset.left || y < this.inset.top) return null;
    const within = (/** @type {number} */ slack) => (/** @type {Box} */ box) =>
      x >= this.x(box.x0) - slack && x <= this.x(box.x1) + slack && y >= this.y(box.y0) - slack && y <= this.y(box.y1) + slack;
    return this.boxes.findLast(within(0)) ?? this.boxes.findLast(within(2)) ?? null;
  }

  /** @abstract @param {Context} _context */
  paintAxes(_context) {}

  /** @abstract @param {Context} _context */
  paintPlot(_context) {}

  paint(/** @type {Context} */ context) {
    const { left, top, width, height } = this.plot;
    context.fillStyle = palette().surface;
    context.fillRect(0, 0, this.scene.width, this.scene.height);
    context.font = `11px ${palette().sans}`;
    this.paintAxes(context);
    context.beginPath();
    context.rect(left, top, width + 2, height + 1);
    context.clip();
    this.paintPlot(context);
    this.scene.canvas.dataset.boxes = String(this.boxes.length);
  }

  /** The boxes on the screen, each with its rectangle there, cut to the plot and at least a pixel each way. @returns {Generator<[B, number, number, number, number]>} */
  *visible() {
    const { width, height } = this.scene;
    for (const box of this.boxes) {
      const [x0, x1] = [Math.max(this.x(box.x0), this.inset.left - 2), Math.min(this.x(box.x1), width)];
      const [y0, y1] = [Math.max(this.y(box.y0), this.inset.top - 2), Math.min(this.y(box.y1), height)];
      if (x0 <= x1 && y0 <= y1) yield [box, x0, y0, Math.max(1, x1 - x0), Math.max(1, y1 - y0)];
    }
  }

  /** @param {Context} context @param {number} x @param {number} y @param {number} width @param {number} height @param {boolean} strong */
  outline(context, x, y, width, height, strong) {
    Object.assign(context, { strokeStyle: palette().text, lineWidth: strong ? 2 : 1 });
    context.strokeRect(x - 1, y - 1, width + 2, height + 2);
    context.lineWidth = 1;
  }

  /** Grid lines and labels along the top. `format` is given a value and the step between two. @param {Context} context @param {(value: number, step: number) => string} format */
  paintTimeAxis(context, format, least = 0) {
    const { left, top, width, height } = this.plot;
    const { scaleX } = this.scene;
    const power = 10 ** Math.floor(Math.log10(110 / scaleX));
    const step = Math.max(least, power * ([1, 2, 5].find((times) => times * power * scaleX >= 90) ?? 10));
    Object.assign(context, { fillStyle: palette().muted, textAlign: "center" });
    for (let tick = Math.max(0, Math.ceil((left - this.scene.left) / scaleX / step - 1e-9)); this.x(tick * step) < left + width; tick++) {
      const x = Math.round(this.x(tick * step)) + 0.5;
      line(context, x, top - 4, x, top + height, palette().line);
      context.fillText(format(tick * step, step), x, top - 13);
    }
  }
}

/** With as many digits as tell one tick from the next. @param {number} value @param {number} step */
export function timeTick(value, step) {
  const [unit, size] = step >= 1e5 ? ["s", 1e6] : step >= 100 ? ["ms", 1e3] : ["µs", 1];
  const digits = Math.max(0, Math.min(20, -Math.floor(Math.log10(step / size) + 1e-9)));
  return `${(value / size).toLocaleString("en-US", { maximumFractionDigits: digits })} ${unit}`;
}

/** @import { Views } from "../dom.js" */
import { create, h } from "../dom.js";
import { button } from "../widgets.js";
import { prepare } from "./draw.js";

const DRAG_PIXELS = 4;
const KEY_STEP = 80;
const ZOOM_STEP = 1.5;

/**
 * A canvas that pans and zooms by pointer and keyboard. It knows nothing of what it shows. `content` has:
 * paint(context), fit(), zoom(factor, x, y, event), constrain(), wheelPans, and for the things on it
 * at(x, y), describe(thing), choose(thing), and perhaps open(thing) and keys.
 */
export class Scene {
  /** A world point (x, y) is drawn at (left + x * scaleX, top + y * scaleY). */
  left = 0;
  top = 0;
  scaleX = 1;
  scaleY = 1;
  width = 0;
  height = 0;
  hovered = /** @type {any} */ (null);
  #frame = 0;
  #drag = /** @type {{x: number, y: number, moved: boolean} | null} */ (null);

  /** @param {string} label @param {any} content @param {AbortSignal} signal */
  constructor(label, content, signal) {
    this.content = content;
    /** @type {HTMLCanvasElement} */
    this.canvas = create(h("canvas.scene", { tabIndex: 0, role: "application", ariaLabel: label }));
    /** @type {HTMLElement} */
    this.tip = create(h(".overlay.tip", { hidden: true }));
    this.#listen(signal);
    const observer = new ResizeObserver(() => this.measure());
    observer.observe(this.canvas);
    signal.addEventListener("abort", () => observer.disconnect());
    window.addEventListener("themechange", () => this.redraw(), { signal });
  }

  /**
   * The canvas with its controls.
   * @param {string} style Classes for the area.
   * @param {(() => void) | null} after Brings the picture up to date, once the canvas has its place and size.
   * @param {Views} overlays
   */
  render(style, after, ...overlays) {
    /** @param {string} text @param {string} ariaLabel @param {() => unknown} act */
    const control = (text, ariaLabel, act) => button(text, act, ".quiet", { ariaLabel, title: ariaLabel });
    const controls = h(
      ".overlay.zoom",
      control("−", "Zoom out", () => this.zoom(1 / ZOOM_STEP)),
      control("+", "Zoom in", () => this.zoom(ZOOM_STEP)),
      control("Fit", "Fit to the window", () => this.fit()),
    );
    return h(`.stage-area${style}`, { after }, this.canvas, controls, this.tip, overlays);
  }

  /** Takes up the element's size, and paints at once, since a resized canvas is blank. */
  measure() {
    if (!this.canvas.isConnected) return;
    const [oldWidth, oldHeight] = [this.width, this.height];
    ({ clientWidth: this.width, clientHeight: this.height } = this.canvas);
    if (this.width === oldWidth && this.height === oldHeight) return;
    this.content.resized?.(oldWidth, oldHeight);
    this.#paint();
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  fit() {
    this.content.fit();
    this.redraw();
  }

  zoom(/** @type {number} */ factor, x = this.width / 2, y = this.height / 2, event = {}) {
    this.content.zoom(factor, x, y, event);
    this.redraw();
  }

  /** Scales about a point on the screen. @param {number} factorX @param {number} factorY @param {number} x @param {number} y */
  scale(factorX, factorY, x, y) {
    this.left = x - (x - this.left) * factorX;
    this.top = y - (y - this.top) * factorY;
    this.scaleX *= factorX;
    this.scaleY *= factorY;
  }

  pan(/** @type {number} */ dx, /** @type {number} */ dy) {
    this.left += dx;
    this.top += dy;
    this.tip.hidden = true;
    this.redraw();
  }

  #paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (!this.width || !this.height) return;
    this.content.constrain();
    this.content.paint(prepare(this.canvas, this.width, this.height));
  }

  #listen(/** @type {AbortSignal} */ signal) {
    const { canvas, content } = this;
    let [wasDragged, clicked] = [false, /** @type {unknown} */ (null)];
    const thingAt = (/** @type {MouseEvent} */ event) => content.at(event.offsetX, event.offsetY);
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { x: event.clientX, y: event.clientY, moved: false };
    };
    canvas.onpointermove = (event) => (this.#drag ? this.#dragTo(event) : this.#hover(thingAt(event), event));
    canvas.onpointerup = () => {
      wasDragged = Boolean(this.#drag?.moved);
      this.#drag = null;
      this.#hover(null);
    };
    canvas.onpointercancel = () => (this.#drag = null);
    canvas.onpointerleave = () => this.#hover(null);
    // The first half of a double click may open a panel under the pointer, or move the picture. So it alone counts.
    function onclick(/** @type {MouseEvent} */ event) {
      if (event.detail > 1) return;
      const isChoice = event.target === canvas && !wasDragged;
      clicked = isChoice ? thingAt(event) : null;
      if (isChoice) content.choose(clicked);
    }
    window.addEventListener("click", onclick, { signal, capture: true });
    window.addEventListener("mousedown", (event) => event.detail > 1 && clicked && event.preventDefault(), { signal });
    window.addEventListener("dblclick", () => clicked && content.open?.(clicked), { signal });
    canvas.onkeydown = (event) => this.#key(event);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  #dragTo(/** @type {MouseEvent} */ { clientX: x, clientY: y }) {
    const drag = this.#drag;
    if (!drag || (!drag.moved && Math.hypot(x - drag.x, y - drag.y) < DRAG_PIXELS)) return;
    this.pan(x - drag.x, y - drag.y);
    this.#drag = { x, y, moved: true };
  }

  /** @param {unknown} thing @param {MouseEvent} [event] */
  #hover(thing, event) {
    const { tip } = this;
    tip.hidden = !thing;
    this.canvas.classList.toggle("pointing", Boolean(thing));
    if (thing && event) {
      tip.textContent = this.content.describe(thing);
      tip.style.left = "0";
      const [x, y] = [event.offsetX + 14, event.offsetY + 16];
      tip.style.top = `${y + tip.offsetHeight < this.height ? y : Math.max(0, y - tip.offsetHeight - 24)}px`;
      tip.style.left = `${Math.max(0, Math.min(x, this.width - tip.offsetWidth - 6))}px`;
    }
    if (thing !== this.hovered) this.redraw();
    this.hovered = thing;
  }

  #wheel(/** @type {WheelEvent} */ event) {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    const pinch = event.ctrlKey || event.metaKey;
    if (!pinch && (this.content.wheelPans || (!event.shiftKey && Math.abs(dx) > Math.abs(dy)))) return this.pan(-dx, -dy);
    const amount = Math.max(-40, Math.min(40, dy || dx));
    this.zoom(Math.exp(-amount / 130), event.offsetX, event.offsetY, event);
  }

  #key(/** @type {KeyboardEvent} */ event) {
    const keys = {
      ArrowLeft: () => this.pan(KEY_STEP, 0),
      ArrowRight: () => this.pan(-KEY_STEP, 0),
      ArrowUp: () => this.pan(0, KEY_STEP),
      ArrowDown: () => this.pan(0, -KEY_STEP),
      PageUp: () => this.pan(0, this.height * 0.85),
      PageDown: () => this.pan(0, -this.height * 0.85),
      "+": () => this.zoom(ZOOM_STEP),
      "=": () => this.zoom(ZOOM_STEP),
      "-": () => this.zoom(1 / ZOOM_STEP),
      0: () => this.fit(),
      Escape: () => this.content.choose(null),
      ...this.content.keys,
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  }
}

/** The keys N and P, which select the next or previous of `things()`. @template T @param {() => T[]} things @param {() => T | null | undefined} current @param {(thing: T) => void} choose */
export function steppingKeys(things, current, choose) {
  function step(/** @type {number} */ by) {
    const all = things();
    const at = all.indexOf(/** @type {T} */ (current()));
    if (all.length) choose(all[((at < 0 ? Math.min(by, 0) : at + by) + all.length) % all.length]);
  }
  return { n: () => step(1), p: () => step(-1) };
}

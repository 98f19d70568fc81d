import { prepare } from "../canvas/draw.js";
import { palette } from "../canvas/palette.js";
import { create, h } from "../dom.js";

const PADDING = 6;

/** The whole view in small, with the part that is on the screen framed. A deep view is squeezed to fit. */
export class Minimap {
  /** @type {HTMLCanvasElement} */
  element = create(h("canvas.overlay.minimap", { ariaHidden: true, hidden: true }));
  #picture = document.createElement("canvas");
  #drawnFor = /** @type {unknown[]} */ ([]);
  scaleX = 1;
  scaleY = 1;

  constructor(/** @type {import("../canvas/scene.js").Scene} */ scene) {
    this.scene = scene;
    const jump = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
      scene.left = scene.width / 2 - ((offsetX - PADDING) / this.scaleX) * scene.scaleX;
      scene.top = scene.height / 2 - ((offsetY - PADDING) / this.scaleY) * scene.scaleY;
      scene.redraw();
    };
    this.element.onpointerdown = (event) => {
      this.element.setPointerCapture(event.pointerId);
      jump(event);
    };
    this.element.onpointermove = (event) => event.buttons && jump(event);
  }

  paint(/** @type {LayoutView} */ view, /** @type {Look} */ look) {
    const { scene, element } = this;
    element.hidden = view.width * scene.scaleX <= scene.width && view.height * scene.scaleY <= scene.height;
    if (element.hidden) return;
    const tallest = scene.height - 80;
    const scale = Math.min(0.12, 130 / view.width, tallest / view.height);
    const [width, height] = [Math.max(view.width * scale, 48), Math.max(view.height * scale, 30)];
    [this.scaleX, this.scaleY] = [width / view.width, height / view.height];
    /** @type {Point} */
    const size = [Math.round(width) + 2 * PADDING, Math.round(height) + 2 * PADDING];
    const key = [view, look.shares, look.selected, palette(), ...size];
    if (key.some((part, at) => part !== this.#drawnFor[at])) this.#drawItems(view, look, size);
    this.#drawnFor = key;

    Object.assign(element.style, { width: `${size[0]}px`, height: `${size[1]}px` });
    const context = prepare(element, ...size);
    context.drawImage(this.#picture, 0, 0, ...size);
    const [acrossBy, downBy] = [this.scaleX / scene.scaleX, this.scaleY / scene.scaleY];
    const [left, top] = [PADDING - scene.left * acrossBy, PADDING - scene.top * downBy];
    const [x, y] = [Math.max(1, left), Math.max(1, top)];
    const [right, bottom] = [Math.min(size[0] - 1, left + scene.width * acrossBy), Math.min(size[1] - 1, top + scene.height * downBy)];
    context.strokeStyle = context.fillStyle = palette().accent;
    context.strokeRect(x, y, right - x, bottom - y);
    context.globalAlpha = 0.1;
    context.fillRect(x, y, right - x, bottom - y);
  }

  /** @param {LayoutView} view @param {Look} look @param {Point} size */
  #drawItems(view, look, size) {
    const [context, colours] = [prepare(this.#picture, ...size), palette()];
    context.strokeStyle = colours.text;
    for (const item of view.items) {
      const [first] = look.shares(item);
      const [width, height] = [Math.max(item.width * this.scaleX, 1.5), Math.max(item.height * this.scaleY, 1)];
      const [x, y] = [PADDING + item.x * this.scaleX, PADDING + item.y * this.scaleY];
      context.fillStyle = first ? colours.solid(first.series) : colours["line-strong"];
      context.fillRect(x - width / 2, y - height / 2, width, height);
      if (item === look.selected) context.strokeRect(x - 3, y - 3, 6, 6);
    }
  }
}

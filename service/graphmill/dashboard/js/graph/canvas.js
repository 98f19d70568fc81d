import { Scene, steppingKeys } from "../canvas/scene.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { hrefWith } from "../router.js";
import { button } from "../widgets.js";
import { kindOf, shortName, trail } from "./layout.js";
import { Minimap } from "./minimap.js";
import { paintView } from "./paint.js";

const MARGIN = 44;
const READABLE = 0.95;
const SMALLEST_FIT = 0.75;

/** Shows one view of a layout. */
export class GraphCanvas {
  wheelPans = true;
  view = /** @type {LayoutView | null} */ (null);
  look = /** @type {Look | null} */ (null);
  #cameras = new WeakMap();
  #revealed = /** @type {Item | null | undefined} */ (null);
  /** The user has seen where this item is, so selecting it does not zoom in. */
  #chosenHere = /** @type {Item | null} */ (null);

  /** @param {string} label @param {{choose(item: Item | null): void, open(item: Item): void, up(owner: Item): void}} actions @param {AbortSignal} signal */
  constructor(label, actions, signal) {
    this.choose = (/** @type {Item | null} */ item) => {
      this.#chosenHere = item;
      actions.choose(item);
    };
    this.open = (/** @type {Item | null | undefined} */ item) => item && actions.open(item);
    const inOrder = () => (this.view?.items ?? []).filter((item) => item.kind !== "outside").sort((a, b) => a.y - b.y || a.x - b.x);
    this.keys = {
      ...steppingKeys(inOrder, () => this.look?.selected, this.choose),
      Enter: () => this.open(this.look?.selected),
      Backspace: () => this.view?.owner && actions.up(this.view.owner),
    };
    this.scene = new Scene(label, this, signal);
    this.minimap = new Minimap(this.scene);
    this.windowWidth = window.innerWidth;
  }

  /** The picture of one view of a layout. @param {LayoutView} view @param {Look} look */
  render(view, look) {
    const message = !view.items.length && h(".empty", { role: "status" }, "This graph has no nodes to draw.");
    return this.scene.render("", () => this.#show(view, look), this.minimap.element, trailLinks(view), message);
  }

  /** The picture stays centred when the window is resized. When only a panel opens, it stays under the pointer. @param {number} oldWidth */
  resized(oldWidth) {
    if (oldWidth && this.windowWidth !== window.innerWidth) this.scene.left += (this.scene.width - oldWidth) / 2;
    this.windowWidth = window.innerWidth;
  }

  /** A message in place of a picture that is not ready. @param {string} what @param {Error | undefined} error @param {() => void} retry */
  covered(what, error, retry) {
    const content = error
      ? [h("h2", `The ${what} cannot be drawn`), error.message, button("Try again", retry)]
      : [h(".late", `Laying out the ${what}…`), h("progress.late")];
    return this.scene.render("", null, h(".empty", { role: "status" }, content));
  }

  #show(/** @type {LayoutView} */ view, /** @type {Look} */ look) {
    const { scene } = this;
    const [earlierView, wanted] = [this.view, look.selected ?? look.near];
    if (earlierView) this.#cameras.set(earlierView, { left: scene.left, top: scene.top, scaleX: scene.scaleX, scaleY: scene.scaleY });
    // Measuring may paint, so it comes before the view that has no camera yet.
    scene.measure();
    Object.assign(this, { view, look });
    if (view !== earlierView) {
      scene.hovered = null;
      if (this.#cameras.has(view)) Object.assign(scene, this.#cameras.get(view));
      else this.#start(view);
    }
    if (wanted && wanted !== this.#revealed) this.#reveal(wanted);
    this.#revealed = wanted;
    scene.redraw();
  }

  /** Makes the next render bring the selection into sight, even if it is the same. */
  revealAgain() {
    [this.#revealed, this.#chosenHere] = [null, null];
  }

  /** The scale, and where the items in sight are on the screen: the selected one first, and then from the middle out. */
  place() {
    const { left, top, scaleX: scale, width, height } = this.scene;
    const spots = (this.view?.items ?? []).map((item) => ({ item, x: left + item.x * scale, y: top + item.y * scale }));
    const distance = (/** @type {typeof spots[0]} */ { item, x, y }) => (item === this.look?.selected ? -1 : Math.hypot(x - width / 2, y - height / 2));
    return { scale, spots: spots.filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height).sort((a, b) => distance(a) - distance(b)) };
  }

  /** Makes a view of another layout open with the first item that it shares at the same spot. @param {ReturnType<GraphCanvas["place"]>} place @param {LayoutView} view */
  keep({ scale, spots }, view) {
    const namesakes = new Map(view.items.map((item) => [`${item.kind} ${item.name}`, item]));
    for (const { item, x, y } of spots) {
      const namesake = namesakes.get(`${item.kind} ${item.name}`);
      if (!namesake) continue;
      const camera = { left: x - namesake.x * scale, top: y - namesake.y * scale, scaleX: scale, scaleY: scale };
      this.#cameras.set(view, camera);
      this.#chosenHere = namesake;
      if (view === this.view) Object.assign(this.scene, camera).redraw();
      return;
    }
  }

  paint(/** @type {Context} */ context) {
    if (!this.view || !this.look) return;
    const look = { ...this.look, hovered: this.scene.hovered };
    paintView(context, this.scene, this.view, look);
    this.minimap.paint(this.view, look);
    this.scene.canvas.dataset.view = String(this.view.id);
  }

  fit() {
    if (this.view) this.#centre(this.view.width / 2, this.view.height / 2, this.#fittingScale(this.view));
  }

  /** @param {number} factor @param {number} x @param {number} y */
  zoom(factor, x, y) {
    if (!this.view) return;
    const now = this.scene.scaleX;
    const allowed = Math.max(Math.min(this.#fittingScale(this.view), 0.3), Math.min(2.5, now * factor)) / now;
    this.scene.scale(allowed, allowed, x, y);
  }

  /** Some of the graph always stays on the screen. */
  constrain() {
    const { scene, view } = this;
    if (!view) return;
    scene.left = Math.max(80 - view.width * scene.scaleX, Math.min(scene.width - 80, scene.left));
    scene.top = Math.max(80 - view.height * scene.scaleY, Math.min(scene.height - 80, scene.top));
  }

  at(/** @type {number} */ screenX, /** @type {number} */ screenY) {
    const { left, top, scaleX } = this.scene;
    const [x, y, slack] = [(screenX - left) / scaleX, (screenY - top) / scaleX, 2 / scaleX];
    const under = (/** @type {Item} */ item) => Math.abs(item.x - x) <= item.width / 2 + slack && Math.abs(item.y - y) <= item.height / 2 + slack;
    return this.view?.items.find(under) ?? null;
  }

  describe(/** @type {Item} */ item) {
    const what = kindOf(item);
    const unrouted = item.unrouted && `${plural(item.unrouted, "long edge")}, drawn only while it is pointed at or selected`;
    const opens = item.opens.length > 0 || item.target;
    return [item.name, what, this.look?.caption(item), unrouted, opens && "Double-click to open"].filter(Boolean).join("\n");
  }

  #fittingScale(/** @type {LayoutView} */ view) {
    const { scene } = this;
    return Math.min(1.1, (scene.width - MARGIN) / (view.width || 1), (scene.height - MARGIN) / (view.height || 1));
  }

  /** The whole view if it can be read that way, and otherwise its top. @param {LayoutView} view */
  #start(view) {
    const { scene } = this;
    if (this.#fittingScale(view) >= SMALLEST_FIT) return this.fit();
    const across = (scene.width - 200) / view.width;
    const scale = Math.max(0.85, Math.min(READABLE, across));
    const first = view.items.filter((item) => item.y * scale < scene.height).map((item) => item.x).sort((a, b) => a - b);
    this.#centre(across >= scale ? view.width / 2 : first[first.length >> 1], 0, scale);
    scene.top = view.owner ? MARGIN : MARGIN / 3;
  }

  #reveal(/** @type {Item} */ item) {
    const { left, top, scaleX, width, height } = this.scene;
    const [x, y] = [left + item.x * scaleX, top + item.y * scaleX];
    const inSight = x > 10 && x < width - 10 && y > 10 && y < height - 10;
    if (!inSight || (scaleX < SMALLEST_FIT && item !== this.#chosenHere)) this.#centre(item.x, item.y, Math.max(scaleX, READABLE));
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #centre(x, y, scale) {
    const { scene } = this;
    Object.assign(scene, { scaleX: scale, scaleY: scale, left: scene.width / 2 - x * scale, top: scene.height / 2 - y * scale });
  }
}

function trailLinks(/** @type {LayoutView} */ view) {
  const title = (/** @type {LayoutView} */ { owner, title }) => {
    if (!owner) return "Whole graph";
    return owner.kind === "node" ? `${shortName(owner.name)}: ${title}` : shortName(title);
  };
  const link = (/** @type {LayoutView} */ outer) => [h("a", { href: hrefWith({ view: outer.id, item: null }) }, title(outer)), h("span.muted", "›")];
  const outer = trail(view).slice(0, -1);
  return outer.length > 0 && h("nav.overlay.row.wrap.crumbs", { ariaLabel: "Open groups" }, outer.map(link), h("strong", title(view)));
}

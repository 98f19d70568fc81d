/**
 * Describes elements with `h`, and makes the DOM match a description with `patch`. No other file edits the DOM's tree.
 * An element that is described again is kept, and so are its focus, selection, typed text and scroll position.
 */

/**
 * @typedef {Record<string, any>} Properties DOM properties, `on…` handlers, attributes with a dash and `--variables`.
 *   `key` identifies the element in its list, and `after(element)` runs after each patch.
 * @typedef {Description | Element | string | number | boolean | null | undefined | Views | ((memory: any) => View)} View
 *   An Element, such as a canvas, is put in place as it is. A function gets an object that lasts as long as its place.
 * @typedef {View[]} Views
 */

export class Description {
  /** @param {string} tag @param {Properties} properties @param {Views} children */
  constructor(tag, properties, children) {
    this.tag = tag;
    this.properties = properties;
    this.children = children;
  }
}

/**
 * Describes an element, as in h("a.button", {href}, "text"). Text is never read as markup.
 * @param {string} selector A tag, which is `div` by default, and classes.
 * @param {...(Properties | View)} content
 */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const properties = /** @type {Properties} */ (content[0]?.constructor === Object ? content.shift() : {});
  return new Description(tag || "div", { class: classes.join(" ") || null, ...properties }, /** @type {Views} */ (content));
}

/** Makes an element that its owner draws on or moves by itself. @param {Description} description @returns {any} */
export function create(description) {
  const element = document.createElement(description.tag);
  patchElement(element, description, []);
  return element;
}

/** An element that is sure to be in the page. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** The event that `window` gets after each handler, since the handler may have changed the page's state. */
export const HANDLED = "handled";

const FOCUSABLE = "a[href], button:enabled, input:not([hidden]), select, textarea, summary, [tabindex]";
const ATTRIBUTES = new Set(["class", "for", "list", "role"]);

/** @type {WeakMap<Element, {properties: Properties, nodes: Map<any, ChildNode>, memories: Map<string, object>}>} */
const records = new WeakMap();

function recordOf(/** @type {Element} */ element) {
  const record = records.get(element) ?? { properties: /** @type {Properties} */ ({}), nodes: new Map(), memories: new Map() };
  records.set(element, record);
  return record;
}

/** The fields that were typed in since they were last patched. */
const typedIn = new WeakSet();
document.addEventListener("input", ({ target }) => target && typedIn.add(target), true);

/** Makes the children of `root` match the view. @param {Element} root @param {View} view */
export function patch(root, view) {
  const focusPath = [];
  for (let element = document.activeElement; element && root.contains(element); element = element.parentElement) focusPath.push(element);
  const effects = /** @type {Function[]} */ ([]);
  patchChildren(root, view, effects);
  if (focusPath.length && document.activeElement === document.body) refocus(focusPath);
  for (const effect of effects) effect();
}

/** If the focused element is gone, the nearest control takes the focus. @param {Element[]} path */
function refocus(path) {
  const controls = path.filter((element) => element.isConnected).map((element) => (element.matches(FOCUSABLE) ? element : element.querySelector(FOCUSABLE)));
  /** @type {HTMLElement} */ (controls.find(Boolean))?.focus({ preventScroll: true });
}

/** @param {Element} parent @param {View} view @param {Function[]} effects */
function patchChildren(parent, view, effects) {
  const record = recordOf(parent);
  const [nodes, memories] = [new Map(), new Map()];
  // A child is known by its key in its list, or else by its position. Children that are left out keep their positions.
  function visit(/** @type {View} */ child, list = "", position = 0) {
    const place = `${list}/${position}`;
    if (Array.isArray(child)) {
      for (const [at, item] of child.entries()) visit(item, place, at);
    } else if (typeof child === "function") {
      memories.set(place, record.memories.get(place) ?? {});
      visit(child(memories.get(place)), place);
    } else if (child instanceof Element) {
      nodes.set(child, child);
    } else if (child instanceof Description) {
      const keyed = `${list} ${child.tag} ${child.properties.key}`;
      const id = child.properties.key == null || nodes.has(keyed) ? `${place} ${child.tag}` : keyed;
      nodes.set(id, record.nodes.get(id) ?? document.createElement(child.tag));
      patchElement(nodes.get(id), child, effects);
    } else if (child || child === 0) {
      const text = record.nodes.get(place) ?? new Text();
      if (text.nodeValue !== String(child)) text.nodeValue = String(child);
      nodes.set(place, text);
    }
  }
  visit(view);
  Object.assign(record, { nodes, memories });
  arrange(parent, new Set(nodes.values()));
}

/** @param {Element} parent @param {Set<ChildNode>} nodes */
function arrange(parent, nodes) {
  for (const node of [...parent.childNodes]) if (!nodes.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would take the focus from it, so then the others move around it.
    const staysPut = node === next || (node.parentNode === parent && node.contains(document.activeElement));
    if (staysPut) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {any} element @param {Description} description @param {Function[]} effects */
function patchElement(element, { properties, children }, effects) {
  patchChildren(element, children, effects);
  const record = recordOf(element);
  const earlier = record.properties;
  record.properties = properties;
  const wasTypedIn = typedIn.delete(element);
  for (const name of Object.keys({ ...earlier, ...properties })) {
    const value = properties[name] ?? null;
    if (name === "key") continue;
    if (name === "after") effects.push(() => value?.(element));
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), handle);
    else if (name === "checked" || (name === "value" && element.localName === "select")) element[name] = value;
    // The user's own text is not written back in its parsed form, and only the user closes a <details>.
    else if ((name === "value" && wasTypedIn) || (name === "open" && !value)) continue;
    else if (value !== (earlier[name] ?? null)) setProperty(element, name, value);
  }
}

/** @param {any} element @param {string} name @param {any} value */
function setProperty(element, name, value) {
  if (name.startsWith("--")) element.style.setProperty(name, value);
  else if (name === "value" && "defaultValue" in element) element.value = value ?? "";
  else if (value === null) element.removeAttribute(name.replace(/^aria(?=[A-Z])/, "aria-").toLowerCase());
  else if (name.includes("-") || ATTRIBUTES.has(name)) element.setAttribute(name, value);
  else element[name] = value;
}

/** What a handler returns is ignored: only `preventDefault` cancels a key or a click. @param {Event} event */
function handle(event) {
  recordOf(/** @type {Element} */ (event.currentTarget)).properties[`on${event.type}`]?.(event);
  window.dispatchEvent(new Event(HANDLED));
}

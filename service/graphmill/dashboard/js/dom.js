/** Builds an element, as in h("a.button", {href}, "text"). Children are appended as nodes, so text is never markup. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, children);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.includes("-") || name === "list") element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

/** Replaces an element's children. Lists are flattened, and false, null and undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `fill`, but elements with the same `data-key` keep the keyboard, half-typed text and their unfolding. */
export function refill(element, ...children) {
  const active = element.contains(document.activeElement) && document.activeElement;
  const unfolded = [...element.querySelectorAll("details[open]")];
  const twin = ({ dataset }) => dataset.key && element.querySelector(`[data-key="${CSS.escape(dataset.key)}"]`);
  fill(element, children);
  for (const details of unfolded) twin(details)?.setAttribute("open", "");
  const heir = active && twin(active);
  heir?.focus?.();
  if (heir && heir.type === "text") heir.value = active.value;
}

let lastId = 0;
export const uniqueId = () => `id-${++lastId}`;

/** Makes a function's earlier calls abortable: each call gets a signal that the next call, or `outer`, aborts. */
export function latestOnly(outer, work) {
  let current;
  return (...values) => {
    current?.abort();
    current = new AbortController();
    return work(AbortSignal.any([outer, current.signal]), ...values);
  };
}

/** @import { Layout } from "./layout.js" */
import { h } from "../dom.js";
import { count } from "../format.js";

const PAGE = 50;

/** @typedef {{name: string, note: string, item?: Item}} Match `item` is the box that stands for it. A Constant has none. */
/** @typedef {{data: JobData, side: string, layout: Layout | undefined}} Searched */

/** Makes the state of a search box. The key `/` goes to the box. @param {AbortSignal} signal */
export function newSearch(signal) {
  function onShortcut(/** @type {KeyboardEvent} */ event) {
    const input = document.getElementById("find");
    if (event.key !== "/" || !(input instanceof HTMLInputElement) || document.activeElement?.matches("input, textarea, select")) return;
    event.preventDefault();
    input.select();
    input.focus();
  }
  document.addEventListener("keydown", onShortcut, { signal });
  return { text: "", open: false, active: 0, shown: PAGE, entered: false, scroll: false };
}

/**
 * Finds nodes, ops, inputs, outputs and tensors by a part of their name, in closed groups too.
 * @param {ReturnType<typeof newSearch>} state
 * @param {Searched} graph
 * @param {(match: Match) => void} choose
 */
export function searchBox(state, graph, choose) {
  const open = state.open && state.text.trim() !== "";
  const { found, unloaded = 0, waiting, error } = open ? find(state, graph) : { found: [] };
  const left = Math.max(0, found.length - state.shown) + unloaded;
  const pick = (/** @type {Match} */ match) => {
    Object.assign(state, { open: false, entered: false });
    choose(match);
  };
  const showMore = () => Object.assign(state, { shown: 2 * state.shown });
  function onkeydown(/** @type {KeyboardEvent} */ event) {
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10 }[event.key];
    if (event.key === "Enter") {
      graph.data.loader.retry();
      Object.assign(state, { open: true, entered: true });
    }
    if (!step) return;
    event.preventDefault();
    Object.assign(state, { open: true, active: Math.max(0, Math.min(state.active + step, found.length - 1)), scroll: true });
    if (state.active >= state.shown - 1) showMore();
  }
  function start(/** @type {FieldEvent} */ { target }) {
    graph.data.loader.retry();
    Object.assign(state, { text: target.value, open: true, active: 0, shown: PAGE, entered: false, scroll: true });
  }
  const input = h("input", {
    id: "find",
    type: "search",
    placeholder: "Find a node, op or tensor   /",
    autocomplete: "off",
    role: "combobox",
    ariaLabel: "Find a node",
    ariaExpanded: open,
    "aria-controls": "found",
    "aria-activedescendant": found.length ? `found-${state.active}` : null,
    oninput: start,
    onfocus: start,
    onblur: () => Object.assign(state, { open: false }),
    onkeydown,
  });
  const option = (/** @type {Match} */ match, /** @type {number} */ at) =>
    h(
      "li.row",
      { id: `found-${at}`, role: "option", ariaSelected: at === state.active, title: match.name, onclick: () => pick(match) },
      h("span.mono.clip.grow", match.name),
      h("span.muted", match.note),
    );
  function after(/** @type {HTMLElement} */ list) {
    // Enter may come before the tensors' names do.
    if (state.entered && found[state.active]) pick(found[state.active]);
    else if (state.scroll) list.children[state.active]?.scrollIntoView({ block: "nearest" });
    state.scroll = false;
  }
  const list = h(
    "ul.overlay",
    { id: "found", role: "listbox", hidden: !open, tabIndex: -1, onmousedown: (/** @type {KeyboardEvent} */ event) => event.preventDefault(), after },
    found.slice(0, state.shown).map(option),
    left > 0 && h("li.muted", { onclick: showMore }, `Show more (${count(left)} left)`),
    error && h("li.caution", { onclick: () => graph.data.loader.retry() }, `Tensors and constants were not searched. ${error.message} Click to try again.`),
    !found.length && !error && h("li.muted", waiting ? "Searching…" : "Nothing matches"),
  );
  return h(".search", input, list);
}

/**
 * Exact names come first, then exact ops. Tensors are asked for page by page, as far as the list is shown.
 * @returns {{found: Match[], unloaded?: number, waiting?: boolean, error?: Error}}
 */
function find(/** @type {ReturnType<typeof newSearch>} */ { text, shown }, /** @type {Searched} */ { data, side, layout }) {
  if (!layout) return { found: [], waiting: true };
  const wanted = text.trim().toLowerCase();
  /** @type {Match[][]} */
  const ranks = [[], [], []];
  /** @param {string} name @param {string} op @param {string} note @param {Item} [item] */
  function add(name, op, note, item) {
    const [lowerName, lowerOp] = [name.toLowerCase(), op.toLowerCase()];
    const rank = [lowerName === wanted, lowerOp === wanted, lowerName.includes(wanted) || lowerOp.includes(wanted)].indexOf(true);
    ranks[rank]?.push({ name, note, item });
  }
  for (const port of layout.ports) add(port.name, "", `graph ${port.kind}`, port);
  for (const node of layout.nodes.values()) add(node.name, node.op, node.op, node);

  const constants = data.constants(side);
  for (const { name, op } of constants.value ?? []) if (!layout.nodes.has(name)) add(name, op, op);
  if (!constants.value) return { found: ranks.flat(), waiting: !constants.error, error: constants.error };

  const ports = new Set(layout.ports.map((port) => port.name));
  for (let cursor = /** @type {string | null} */ (null), loaded = 0; ; ) {
    const { value: page, error } = data.ask(side, "tensors", { containing: wanted, cursor });
    if (!page) return { found: ranks.flat(), waiting: !error, error };
    for (const { name, kind, node } of page.items) {
      const listed = name === node || ports.has(name);
      const item = !listed && node && layout.nodes.get(node);
      if (item) add(name, "", kind === "computed" ? "tensor" : kind, item);
    }
    [cursor, loaded] = [page.next_cursor, loaded + page.items.length];
    const found = ranks.flat();
    if (!cursor || found.length > shown) return { found, unloaded: page.total - loaded };
  }
}

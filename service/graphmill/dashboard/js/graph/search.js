import { fill, h, uniqueId } from "../dom.js";
import { count } from "../format.js";

const SHOWN = 50;

/** A box that finds nodes by a part of their name or op, in closed groups too. The key `/` goes to it. */
export function searchBox(nodes, choose, signal) {
  const list = h("ul.overlay", { id: uniqueId(), role: "listbox", hidden: true });
  const input = h("input", { type: "search", placeholder: "Find a node or op   /", ariaLabel: "Find a node", role: "combobox", "aria-controls": list.id });
  let found = [];
  let active = 0;

  function show(open) {
    list.hidden = !open;
    input.ariaExpanded = open;
  }
  function pick(node) {
    show(false);
    choose(node);
  }
  function draw() {
    const option = (node, at) => {
      const onpointerdown = (event) => (event.preventDefault(), pick(node));
      const properties = { id: `${list.id}-${at}`, role: "option", ariaSelected: at === active, title: node.name, onpointerdown };
      return h("li.row", properties, h("span.mono.clip.grow", node.name), h("span.muted", node.op));
    };
    const note = found.length > SHOWN ? `${count(found.length - SHOWN)} more` : !found.length && "No node matches";
    fill(list, found.slice(0, SHOWN).map(option), note && h("li.muted", note));
    input.setAttribute("aria-activedescendant", `${list.id}-${active}`);
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }
  input.oninput = input.onfocus = () => {
    const text = input.value.trim().toLowerCase();
    const rank = ({ name, op }) => [name.toLowerCase() === text, op.toLowerCase() === text, `${name}\n${op}`.toLowerCase().includes(text)].indexOf(true);
    const ranks = [[], [], []];
    if (text) for (const node of nodes()) ranks[rank(node)]?.push(node);
    [found, active] = [ranks.flat(), 0];
    show(text !== "");
    draw();
  };
  input.onblur = () => show(false);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && found[active]) pick(found[active]);
    if (!step) return;
    event.preventDefault();
    active = Math.max(0, Math.min(active + step, found.length - 1, SHOWN - 1));
    show(true);
    draw();
  };
  function onShortcut(event) {
    if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    input.select();
    input.focus();
  }
  document.addEventListener("keydown", onShortcut, { signal });
  return h(".search", input, list);
}

/** The panel that tells all that is known of the selection, in every view. */
/** @import { JobData } from "./data.js" */
import { h } from "../dom.js";
import { bytes, count, micros, plural, tensorType } from "../format.js";
import { members } from "../graph/layout.js";
import { change, href, hrefWith } from "../router.js";
import { button, cross, facts, section } from "../widgets.js";

const MOST_LINKS = 30;

/** Selects a node in the view that is open. */
export const nodeLink = (name, changes = {}) =>
  h("a.mono", { href: hrefWith({ node: name, view: null, item: null, graph: null, ...changes }), title: name }, name);

const deselect = () => change({ node: null }, { replace: true });

/**
 * @param {JobData} data
 * @param {string | undefined} name
 * @param {{side?: string, item?: any, close?: () => void}} options `item` is the node's box, if a layout is at hand.
 */
export function nodePanel(data, name, { side = "after", item, close = deselect } = {}) {
  if (!name) return null;
  const { node, message } = lookUp(data, side, name, item);
  const subgraphs = item?.opens.map((view) => h("a.button.small", { href: hrefWith({ view: view.id }) }, `Open ${view.title}`));
  return panel(
    { title: node?.op ?? item?.op ?? "Node", name, close },
    subgraphs?.length > 0 && h(".row.wrap", subgraphs),
    side === "after" && plans(data, name),
    node ? details(node) : message ? h("p.muted", message) : h("progress.late"),
  );
}

/** A node that was selected on one side of the job may be missing on the other. */
function lookUp(data, side, name, item) {
  if (!item) {
    const { value, error } = data.ask(side, "nodes", { name });
    if (!value) return { message: error?.message };
    if (!value.items.some((node) => node.name === name)) return { message: `The graph ${side} the job has no node of this name.` };
  }
  const { value, error } = data.ask(side, "node", { name });
  return { node: value, message: error?.message };
}

/**
 * For a group, an input or output of the graph, or a neighbour in another view.
 * @param {JobData} data
 * @param {any} item
 * @param {{side: string, open: (item: any) => void, close: () => void}} options
 */
export function itemPanel(data, item, { side, open, close }) {
  const title = { group: plural(item.size, "node"), outside: "Outside this view" }[item.kind] ?? `Graph ${item.kind}`;
  const opens = item.kind === "group" || item.target;
  const ops = item.kind === "group" && [...Map.groupBy(members(item), (node) => node.op)].sort((a, b) => b[1].length - a[1].length);
  const summary = (item.kind === "input" || item.kind === "output") && !item.view.owner && data.ask(side, "summary");
  const tensor = summary ? summary.value?.[`${item.kind}s`].find(({ name }) => name === item.name) : null;
  return panel(
    { title, name: item.name, close },
    opens && h("div", button(item.target ? "Go there" : "Open", () => open(item), ".small")),
    ops && section("Ops", facts(ops.map(([op, nodes]) => [op, count(nodes.length)]))),
    summary && h("p.mono.type", tensor ? tensorType(tensor) : summary.error?.message),
  );
}

function panel({ title, name, close }, ...content) {
  const heading = h("section", h(".row", h("h2.grow", title), cross("Close", close)), h("code", name));
  return h("aside.panel.stack", { ariaLabel: "Selection", tabIndex: -1 }, heading, h(".stack", { key: name }, content));
}

/** What the job did with the node, each with a link to the view that shows it. */
function plans({ job, report, rules, parts, reasons, tasks, critical }, name) {
  const link = (tab, text) => h("a", { href: href(`jobs/${job.id}/${tab}`, { node: name }) }, text);
  const [part, task] = [parts.get(name), tasks.get(name)];
  const buffers = report.memory?.buffers.filter((buffer) => buffer.producer === name).slice(0, MOST_LINKS) ?? [];
  const waits = report.streams?.events.filter((event) => event.wait_before === name).map((event) => event.record_after) ?? [];
  const rows = [
    rules.has(name) && ["Changed by", h("code", rules.get(name))],
    part && ["Partition", link("partitions", `part ${part.id}, ${part.kind}`)],
    reasons.has(name) && ["Because", reasons.get(name)],
    task && ["Stream", [link("streams", `stream ${task.stream}`), critical.has(name) && ", on the critical path"]],
    task && ["Runs", `${micros(task.end_us - task.start_us)}, from ${micros(task.start_us)}`],
    waits.length > 0 && ["Waits for", links(waits)],
    ...buffers.map((buffer) => ["Memory", link("memory", `${bytes(buffer.bytes)} at ${count(buffer.offset)}`)]),
  ];
  return rows.some(Boolean) && facts(rows);
}

function links(names, sign = "") {
  const more = names.length > MOST_LINKS && h(".muted", `and ${count(names.length - MOST_LINKS)} more`);
  return [names.slice(0, MOST_LINKS).map((name) => h(".neighbour", sign && h("span.muted", sign), nodeLink(name))), more];
}

function details({ attrs, marks, inputs, outputs, after, before, owner }) {
  const port = (tensor, note, neighbours) =>
    h("li", h("div", h("span.mono", tensorType(tensor)), h("span.muted", ` ${[note, ...pairs(tensor.marks).map((pair) => pair.join(" "))].filter(Boolean).join(", ")}`)), neighbours);
  function input(tensor) {
    if (!tensor) return h("li.muted", "not connected");
    const note = tensor.kind !== "computed" && tensor.kind;
    return port(tensor, note, tensor.producer === null ? h("code.muted", tensor.name) : links([tensor.producer], "← "));
  }
  const output = (tensor) => port(tensor, tensor.is_graph_output && "graph output", [h("code.muted", tensor.name), links(tensor.readers, "→ ")]);
  const settings = [...pairs(attrs), ...pairs(marks)];
  return [
    owner !== null && section("Inside", links([owner])),
    inputs.length > 0 && section("Inputs", h("ol", inputs.map(input))),
    outputs.length > 0 && section("Outputs", h("ol", outputs.filter((tensor) => tensor.name).map(output))),
    after.length + before.length > 0 && section("Control edges", h("div", links(after, "after "), links(before, "before "))),
    settings.length > 0 && section("Attributes", facts(settings.map(([name, value]) => [name, h("code", value)]))),
  ];
}

const pairs = (fields) => Object.entries(fields).map(([name, value]) => [name, String(value) || '""']);

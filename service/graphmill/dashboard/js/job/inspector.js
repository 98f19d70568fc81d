/** The panel that describes the selection, in every view. */
import { h } from "../dom.js";
import { bytes, count, micros, sentence, tensorType } from "../format.js";
import { kindOf, members } from "../graph/layout.js";
import { change, href, hrefWith, route } from "../router.js";
import { button, cross, facts, prose, section } from "../widgets.js";
import { constantView } from "./constant.js";
import { duration } from "./data.js";

const MOST_LINKS = 30;

/** Selects a node in the view that is open. @param {string} name */
export const nodeLink = (name, changes = {}) =>
  h("a.mono", { href: hrefWith({ node: name, view: null, item: null, graph: null, ...changes }), title: name }, name);

const deselect = () => change({ node: null }, { replace: true });

/**
 * @param {JobData} data
 * @param {string | undefined} name
 * @param {{side?: string, item?: Item, close?: () => void}} options `item` is the node's box, if a layout is at hand.
 */
export function nodePanel(data, name, { side = "after", item, close = deselect } = {}) {
  if (!name) return null;
  const { node, message, isMissing } = lookUp(data, side, name, item);
  const subgraphs = item?.opens.map((view) => h("a.button.small", { href: hrefWith({ view: view.id }) }, `Open ${view.title}`)) ?? [];
  return panel(
    { title: node?.op ?? item?.op ?? "Node", name, close },
    subgraphs.length > 0 && h(".row.wrap", subgraphs),
    !node && isMissing && otherSide(data, side, name),
    fit(data, side, name),
    side === "after" && plans(data, name),
    node && lineage(data, side, name),
    node ? details(data, side, node) : message ? h("p.muted", message) : h("progress.late"),
  );
}

/** A node that was selected on one side of the job may be missing on the other. @param {JobData} data @param {string} side @param {string} name @param {Item} [item] */
export function lookUp(data, side, name, item) {
  if (!item) {
    const { value, error } = data.ask(side, "nodes", { name });
    if (!value) return { message: error?.message };
    if (!value.items.some((node) => node.name === name)) return { message: `The graph ${side} the job has no node of this name.`, isMissing: true };
  }
  const { value, error } = data.ask(side, "node", { name });
  return { node: value, message: error?.message };
}

/**
 * For a group, an input or output of the graph, or a neighbour in another view.
 * @param {JobData} data
 * @param {Item} item
 * @param {{side: string, open: (item: Item) => void, close: () => void}} options
 */
export function itemPanel(data, item, { side, open, close }) {
  const opens = item.kind === "group" || item.target;
  const ops = item.kind === "group" && [...Map.groupBy(members(item), (node) => node.op)].sort((a, b) => b[1].length - a[1].length);
  const summary = (item.kind === "input" || item.kind === "output") && !item.view.owner && data.ask(side, "summary");
  const tensor = summary ? summary.value?.[item.kind === "input" ? "inputs" : "outputs"].find(({ name }) => name === item.name) : null;
  return panel(
    { title: kindOf(item), name: item.name, close },
    opens && h("div", button(item.target ? "Go there" : "Open", () => open(item), ".small")),
    ops && section("Ops", facts(ops.map(([op, nodes]) => [op, count(nodes.length)]))),
    summary && h("p.mono.type", tensor ? tensorType(tensor) : summary.error?.message),
  );
}

function panel(/** @type {{title: string, name: string, close: () => void}} */ { title, name, close }, /** @type {View[]} */ ...content) {
  const heading = h("section", h(".row", h("h2.grow", title), cross("Close", close)), h("code", name));
  return h("aside.panel.stack", { ariaLabel: "Selection", tabIndex: -1 }, heading, h(".stack", { key: name }, content));
}

const opposite = (/** @type {string} */ side) => (side === "after" ? "before" : "after");

/** Selects a node in the graph, on one side of the job. @param {JobData} data @param {string} side @param {string} name */
function sideLink({ job }, side, name) {
  const { colour, group } = route().query;
  return h("a.mono", { href: href(`jobs/${job.id}/graph`, { side, node: name, colour, group }) }, name);
}

/** For a node that only the other side has: what stands for it on this side. @param {JobData} data @param {string} side @param {string} name */
function otherSide(data, side, name) {
  const found = data.ask(opposite(side), "nodes", { name }).value?.items;
  return found?.some((node) => node.name === name) && lineage(data, opposite(side), name);
}

/** What became of a node of the input, or where a node of the result came from. @param {JobData} data @param {string} side @param {string} name */
function lineage(data, side, name) {
  const isBefore = side === "before";
  const title = isBefore ? "What became of it" : "Where it came from";
  const { value: trace, error } = data.ask(side, "lineage", { node: name });
  if (!trace) return section(title, error ? h("p.muted", error.message) : h("progress.late"));
  if (!trace.recorded) return section(title, h("p.muted", "The job's report does not record this."));
  const nodes = links(trace.nodes, "", (other) => sideLink(data, opposite(side), other));
  if (!trace.rules.length) {
    // A node that is edited in place is not among the replacements.
    const [heir] = isBefore ? trace.nodes : [name];
    const editors = [data.rules.get(heir), data.layers.get(heir)?.saved_bytes && "compress"].flatMap((rule) => rule || []);
    if (!editors.length) return section(title, facts([[isBefore ? "It stays as" : "It was", nodes]]));
    return section(title, facts([["Changed in place by", h("code", [...new Set(editors)].join(", "))], [isBefore ? "It is now" : "It was", nodes]]));
  }
  const rows = [
    [trace.rules.length > 1 ? "Rules" : "Rule", trace.rules.map((rule) => h("div", h("code", rule)))],
    trace.nodes.length > 0 && [!isBefore ? "Stands for" : trace.same_values ? "In its place" : "Its work is done by", nodes],
    trace.tensors.length > 0 && ["Now the tensor", links(trace.tensors, "", (tensor) => heirTensor(data, tensor))],
  ];
  const isAlone = !trace.nodes.length && !trace.tensors.length;
  return section(title, facts(rows), isAlone && h("p.muted", isBefore ? "It was removed, and nothing stands in its place." : "It is new."));
}

/** An input or a constant of the result. Constants are not drawn, so the links lead to their readers. @param {JobData} data @param {string} name */
function heirTensor(data, name) {
  const inputs = data.ask("after", "summary").value?.inputs;
  const constant = inputs?.every((input) => input.name !== name) && data.ask("after", "constant", { name }).value;
  return h("div", h("code", name), constant && links(constant.readers, "→ ", (reader) => sideLink(data, "after", reader)));
}

/** Why the node does not fit the target, and how it was approximated. @param {JobData} data @param {string} side @param {string} name */
function fit(data, side, name) {
  const { unsupported = [], approximations = [] } = data.fit(side).value?.target ?? {};
  const own = (/** @type {{node: string}} */ { node }) => node === name;
  const rows = [
    ...unsupported.filter(own).map(({ reason, help }) => ["Does not fit", [prose(reason), help && h("p.muted", prose(sentence(help)))]]),
    ...approximations.filter(own).map(({ description, bound }) => ["Approximated", [prose(description), bound !== null && h("p.muted", `The error is at most ${bound}.`)]]),
  ];
  return rows.length > 0 && facts(rows);
}

/** The tasks that must end before this one starts: the one before it on its stream, and those on other streams. @param {JobData} data @param {Api<"Assignment">} task */
function waits({ report, tasks }, task) {
  const { assignments = [], events = [], sync_us = 0 } = report.streams ?? {};
  const previous = assignments.filter(({ graph, stream, position }) => graph === task.graph && stream === task.stream && position === task.position - 1);
  const others = events.filter((event) => event.wait_before === task.node).flatMap((event) => tasks.get(event.record_after) ?? []);
  const frees = (/** @type {Api<"Assignment">} */ other) => other.end_us + (other.stream === task.stream ? 0 : sync_us);
  const all = [...previous, ...others].sort((a, b) => frees(b) - frees(a));
  const line = (/** @type {Api<"Assignment">} */ other, /** @type {number} */ at) =>
    h("div", nodeLink(other.node), h("span.muted", ` on ${other.stream === task.stream ? "its own stream" : `stream ${other.stream}`}`, at === 0 && all.length > 1 && ", which held it back longest"));
  return all.length > 0 && ["Waits for", [all.slice(0, MOST_LINKS).map(line), all.length > MOST_LINKS && h(".muted", `and ${count(all.length - MOST_LINKS)} more`)]];
}

/** What the job did with the node, each with a link to the view that shows it. @param {string} name */
function plans(/** @type {JobData} */ data, name) {
  const { job, report, rules, layers, parts, reasons, tasks, alone, critical } = data;
  const link = (/** @type {string} */ tab, /** @type {string} */ text) => h("a", { href: href(`jobs/${job.id}/${tab}`, { node: name }) }, text);
  const [layer, part, task] = [layers.get(name), parts.get(name), tasks.get(name)];
  const buffers = report.memory?.buffers.filter((buffer) => buffer.producer === name).slice(0, MOST_LINKS) ?? [];
  const rows = [
    rules.has(name) && ["Changed by", h("code", rules.get(name))],
    layer && ["Precision", [link("compression", layer.form), h("p.muted", layer.reason)]],
    part && ["Partition", link("partitions", `part ${part.id}, ${part.kind}`)],
    reasons.has(name) && ["Because", reasons.get(name)],
    task && ["Stream", [link("streams", `stream ${task.stream}`), critical.has(name) && ", on the critical path"]],
    task && ["Runs", `${micros(duration(task))}, from ${micros(task.start_us)}`],
    alone.has(name) && ["Alone", [micros(alone.get(name) ?? 0), h("p.muted", "Tasks on other streams share its device, and slow it.")]],
    task && waits(data, task),
    ...buffers.map((buffer) => ["Memory", [link("memory", `${bytes(buffer.bytes)} at ${count(buffer.offset)}`), buffer.bounded ? ", an upper bound" : buffer.observed && ", as seen in one run"]]),
  ];
  return rows.some(Boolean) && facts(rows);
}

function links(/** @type {string[]} */ names, sign = "", link = (/** @type {string} */ name) => nodeLink(name)) {
  const more = names.length > MOST_LINKS && h(".muted", `and ${count(names.length - MOST_LINKS)} more`);
  return [names.slice(0, MOST_LINKS).map((name) => h(".neighbour", sign && h("span.muted", sign), link(name))), more];
}

function details(/** @type {JobData} */ data, /** @type {string} */ side, /** @type {Api<"NodeDetail">} */ { name, attrs, marks, inputs, outputs, after, before, owner }) {
  /** @param {Api<"TensorDetail">} tensor @param {string | false} note @param {View} neighbours */
  const port = (tensor, note, neighbours) =>
    h("li", h("div", h("span.mono", tensorType(tensor)), h("span.muted", ` ${[note, ...pairs(tensor.marks).map((pair) => pair.join(" "))].filter(Boolean).join(", ")}`)), neighbours);
  function input(/** @type {Api<"TensorDetail"> | null} */ tensor) {
    if (!tensor) return h("li.muted", "not connected");
    const note = tensor.kind !== "computed" && tensor.kind;
    const source = tensor.producer === null ? h("code.muted", tensor.name) : links([tensor.producer], "← ");
    return port(tensor, note, [source, tensor.kind === "constant" && constantView(data, side, tensor, name)]);
  }
  function output(/** @type {Api<"Output">} */ tensor) {
    const values = tensor.kind === "constant" && constantView(data, side, tensor);
    return port(tensor, tensor.is_graph_output && "graph output", [h("code.muted", tensor.name), values, links(tensor.readers, "→ ")]);
  }
  const settings = [...pairs(attrs), ...pairs(marks)];
  return [
    owner !== null && section("Inside", links([owner])),
    inputs.length > 0 && section("Inputs", h("ol", inputs.map(input))),
    outputs.length > 0 && section("Outputs", h("ol", outputs.filter((tensor) => tensor.name || tensor.kind === "constant").map(output))),
    after.length + before.length > 0 && section("Control edges", h("div", links(after, "after "), links(before, "before "))),
    settings.length > 0 && section("Attributes", facts(settings.map(([name, value]) => [name, h("code", value)]))),
  ];
}

const pairs = (/** @type {Record<string, unknown>} */ fields) => Object.entries(fields).map(([name, value]) => [name, String(value) || '""']);

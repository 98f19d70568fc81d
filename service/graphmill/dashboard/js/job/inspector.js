import { get, unlessAborted } from "../api.js";
import { fill, h, latestOnly } from "../dom.js";
import { bytes, count, micros, plural, tensorType } from "../format.js";
import { members } from "../graph/layout.js";
import { change, href, hrefWith, route } from "../router.js";
import { button, facts, section } from "../widgets.js";

const MOST_LINKS = 30;

/** Selects a node in the view that is open. */
export const nodeLink = (name, changes = {}) =>
  h("a.mono", { href: hrefWith({ node: name, view: null, item: null, graph: null, ...changes }), title: name }, name);

/** The panel that tells all that is known of the selected node, in every view. */
export class Inspector {
  element = h("aside.panel.stack", { ariaLabel: "Selection", tabIndex: -1, hidden: true });

  constructor(data, signal) {
    this.data = data;
    this.replace = latestOnly(signal, (signal, ...content) => {
      // A neighbour's link is about to go, and the keyboard would go with it.
      if (this.element.contains(document.activeElement)) this.element.focus();
      fill(this.element, content).hidden = !content.length;
      return signal;
    });
  }

  /** `item` is the node's box, if a layout is at hand. */
  showNode(name, side, item) {
    if (!name) return this.replace();
    const [title, body] = [h("h2.grow", item?.op ?? "Node"), h(".stack", h("progress.late"))];
    const subgraphs = item?.opens.map((view) => h("a.button.small", { href: hrefWith({ view: view.id }) }, `Open ${view.title}`));
    const signal = this.replace(heading(title, name), subgraphs?.length > 0 && h(".row.wrap", subgraphs), side === "after" && plans(this.data, name), body);
    const show = async () => {
      // A node that was selected on one side of the job may be missing on the other.
      const exists = item || (await this.data.ask(side, "nodes", { name }, signal)).items.some((node) => node.name === name);
      if (!exists) return fill(body, h("p.muted", `The graph ${side} the job has no node of this name.`));
      const node = await this.data.ask(side, "node", { name }, signal);
      fill(title, node.op);
      fill(body, details(node));
    };
    show().catch(unlessAborted((error) => fill(body, h("p.muted", error.message))));
  }

  /** A group, an input or output of the graph, or a neighbour in another view. */
  showItem(item, side, open) {
    const title = { group: plural(item.size, "node"), outside: "Outside this view" }[item.kind] ?? `Graph ${item.kind}`;
    const opens = item.kind === "group" || item.target;
    const ops = item.kind === "group" && [...Map.groupBy(members(item), (node) => node.op)].sort((a, b) => b[1].length - a[1].length);
    const type = h("p.mono.type");
    const signal = this.replace(
      heading(h("h2.grow", title), item.name),
      opens && h("div", button(item.target ? "Go there" : "Open", () => open(item), ".small")),
      ops && section("Ops", facts(ops.map(([op, nodes]) => [op, count(nodes.length)]))),
      type,
    );
    if (item.kind !== "input" && item.kind !== "output") return;
    const show = (summary) => fill(type, summary[`${item.kind}s`].filter(({ name }) => name === item.name).map(tensorType)[0]);
    if (!item.view.owner) this.data.ask(side, "summary", {}, signal).then(show, unlessAborted((error) => fill(type, error.message)));
  }
}

function heading(title, name) {
  const close = button("✕", () => change({ node: null, item: null }, { replace: true }), ".quiet.small", { ariaLabel: "Close" });
  return h("section", h(".row", title, close), h("code", name));
}

/** What the job did with the node, each with a link to the view that shows it. */
function plans({ job, report, rules, clusters, reasons, tasks, critical }, name) {
  const link = (tab, text) => h("a", { href: href(`jobs/${job.id}/${tab}`, { node: name }) }, text);
  const [cluster, task] = [clusters.get(name), tasks.get(name)];
  const buffers = report.memory?.buffers.filter((buffer) => buffer.producer === name).slice(0, MOST_LINKS) ?? [];
  const waits = report.streams?.events.filter((event) => event.wait_before === name).map((event) => event.record_after) ?? [];
  const rows = [
    rules.has(name) && ["Changed by", h("code", rules.get(name))],
    cluster && ["Partition", link("partitions", `cluster ${cluster.id}, ${cluster.kind}`)],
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

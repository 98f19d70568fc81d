import { legend } from "../canvas/legend.js";
import { fill, h, refill } from "../dom.js";
import { count, micros, plural, ratio, sentence } from "../format.js";
import { Inspector, nodeLink } from "../job/inspector.js";
import { change } from "../router.js";
import { figure, select, table } from "../widgets.js";
import { CRITICAL, ORDINARY, Timeline } from "./timeline.js";

const SOURCES = { profile: "from the profile", cost_us: "from the graph", measured: "measured", roofline: "estimated" };

export function streamsTab(data, signal) {
  const plan = data.report.streams;
  const [timeline, inspector] = [new Timeline(data, signal), new Inspector(data, signal)];
  const graphs = [...new Set(["", ...plan.assignments.map((task) => task.graph)])];
  const [picker, longest] = [h("div", { hidden: graphs.length < 2 }), h(".below")];
  const key = legend(
    [[CRITICAL, "on the critical path"], [ORDINARY, "other task"], [h("span", "↘"), "wait"], [h("span.dashes"), "lower bound"]],
    "Scroll to zoom · drag to pan",
  );
  let shown;

  function update(query) {
    const graph = graphs[query.graph] ?? data.tasks.get(query.node)?.graph ?? "";
    if (graph !== shown) {
      timeline.setGraph((shown = graph));
      const options = graphs.map((name, at) => [at, name || "Main graph"]);
      refill(picker, h("label", "Graph", select(options, graphs.indexOf(graph), (graph) => change({ graph }), { "data-key": "graph" })));
      fill(longest, h("h2", "Tasks, longest first"), taskTable(data, graph));
    }
    inspector.showNode(query.node, "after");
    timeline.select(query.node);
  }
  const bench = h(".bench", summary(plan), h(".toolbar", picker, costs(plan)), timeline.element, h(".legend", key), longest);
  return { element: h(".workbench", bench, inspector.element), update };
}

function summary(plan) {
  return h(
    ".figures",
    figure("Makespan, simulated", micros(plan.makespan_us), `${ratio(plan.makespan_us, plan.lower_bound_us)} the lower bound`),
    figure("Lower bound", micros(plan.lower_bound_us), "no plan can be shorter"),
    figure("On one stream", micros(plan.serial_us), `${ratio(plan.serial_us, plan.makespan_us)} the makespan`),
    figure("Streams", count(plan.streams.length), `strategy: ${plan.strategy}`),
    figure("Waits", count(plan.events.length), `${micros(plan.sync_us)} each`),
  );
}

function costs({ costs, notes }) {
  const sources = Object.entries(costs.sources).filter(([, nodes]) => nodes);
  const text = [
    `Costs: ${sources.map(([source, nodes]) => `${plural(nodes, "node")} ${SOURCES[source] ?? source}`).join(", ")}.`,
    costs.cpu && `Measured on ${costs.cpu}.`,
    costs.unsized_nodes > 0 && `The estimate is too low for ${plural(costs.unsized_nodes, "node")} of unknown size.`,
  ].filter(Boolean).join(" ");
  if (!notes.length) return h("span.muted", text);
  return h("details", h("summary", `${text} ${plural(notes.length, "note")}.`), notes.map((note) => h("p", sentence(note))));
}

function taskTable({ report, critical }, graph) {
  const time = (task) => task.end_us - task.start_us;
  const columns = [
    ["Node", (task) => nodeLink(task.node)],
    ["", (task) => critical.has(task.node) && "critical", ".muted"],
    ["Stream", (task) => task.stream, ".number"],
    ["Start", (task) => micros(task.start_us), ".number"],
    ["Duration", (task) => micros(time(task)), ".number"],
  ];
  return table(columns, report.streams.assignments.filter((task) => task.graph === graph).sort((a, b) => time(b) - time(a)));
}

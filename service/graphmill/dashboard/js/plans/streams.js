import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { count, micros, plural, ratio } from "../format.js";
import { duration } from "../job/data.js";
import { nodeLink, nodePanel } from "../job/inspector.js";
import { change } from "../router.js";
import { figure, select, table } from "../widgets.js";
import { assumptions } from "./assumptions.js";
import { CRITICAL, ORDINARY, Timeline } from "./timeline.js";

/** @type {Tab<"streams">} */
export function streamsTab(data, signal) {
  const plan = data.report.streams;
  const timeline = new Timeline(data, signal);
  const graphs = [...new Set(["", ...plan.assignments.map((task) => task.graph)])];
  const longestFirst = Map.groupBy(plan.assignments.toSorted((a, b) => duration(b) - duration(a)), (task) => task.graph);
  const key = legend(
    [[CRITICAL, "on the critical path"], [ORDINARY, "other task"], [h("span", "↘"), "wait"], [h("span.dashes"), "lower bound"]],
    "Scroll to zoom · drag to pan",
  );

  const sharing = data.alone.size > 0 && `Sharing the device slows ${plural(data.alone.size, "task")} here. “Alone” is the cost as it was given or estimated.`;

  return (query) => {
    const graph = graphs[Number(query.graph)] ?? data.tasks.get(query.node)?.graph ?? "";
    timeline.setGraph(graph);
    const options = graphs.map((name, at) => [at, name || "Main graph"]);
    const picker = graphs.length > 1 && h(".toolbar", h("label", "Graph", select(options, graphs.indexOf(graph), (graph) => change({ graph }))));
    const tasks = h(".below", { key: graph }, h("h2", "Tasks, longest first"), taskTable(data, longestFirst.get(graph) ?? []));
    const bench = h(".bench", summary(plan), assumptions(data.report, plan, plan.costs, sharing), picker, timeline.render(query.node), key, tasks);
    return h(".workbench", bench, nodePanel(data, query.node));
  };
}

function summary(/** @type {Api<"StreamsReport">} */ plan) {
  return h(
    ".figures",
    figure("Makespan, simulated", micros(plan.makespan_us), `${ratio(plan.makespan_us, plan.lower_bound_us)} the lower bound`),
    figure("Lower bound", micros(plan.lower_bound_us), "no plan can be shorter"),
    figure("On one stream", micros(plan.serial_us), `${ratio(plan.serial_us, plan.makespan_us)} the makespan`),
    figure("Streams", count(plan.streams.length), `strategy: ${plan.strategy}`),
    figure("Waits", count(plan.events.length), `${micros(plan.sync_us)} each`),
  );
}

function taskTable(/** @type {JobData} */ { critical, alone }, /** @type {Api<"Assignment">[]} */ tasks) {
  /** @type {Column<Api<"Assignment">>[]} */
  const columns = [
    ["Node", (task) => nodeLink(task.node)],
    ["", (task) => critical.has(task.node) && "critical", ".muted"],
    ["Stream", (task) => task.stream, ".number"],
    ["Start", (task) => micros(task.start_us), ".number"],
    ["Duration", (task) => micros(duration(task)), ".number"],
    [alone.size > 0 && "Alone", ({ node }) => alone.has(node) && micros(alone.get(node) ?? 0), ".number"],
  ];
  return table(columns, tasks);
}

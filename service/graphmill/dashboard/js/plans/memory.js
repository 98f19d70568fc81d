import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, count, ratio } from "../format.js";
import { nodeLink, nodePanel } from "../job/inspector.js";
import { empty, figure, segments, table } from "../widgets.js";
import { Arena, IN_PLACE, OWN, PEAK, VARYING } from "./arena.js";
import { assumptions } from "./assumptions.js";

/** @type {Tab<"memory">} */
export function memoryTab(data, signal) {
  const plan = data.report.memory;
  if (!plan.buffers.length) return ({ node }) => h(".workbench", withoutBuffers(plan), nodePanel(data, node));
  const arena = new Arena(plan, signal);
  /** @param {"reuses" | "bounded" | "observed"} field @param {LegendEntry} entry */
  const ifAny = (field, entry) => plan.buffers.some((buffer) => buffer[field]) && entry;
  const kinds = [ifAny("reuses", [IN_PLACE, "overwrites its input"]), ifAny("bounded", [VARYING, "upper bound on its size"]), ifAny("observed", [VARYING, "size seen in one run"])];
  const bound = arena.peak.bytes < plan.lower_bound_bytes && arena.timed ? "lower bound: another timing has a higher peak" : "lower bound";
  const key = legend(
    [[OWN, "buffer"], ...kinds, [PEAK, "peak"], [h("span.dashes"), bound]],
    `Offset against ${arena.timed ? "simulated time" : "steps"} · scroll to zoom time · Shift+scroll to zoom offsets`,
  );
  /** @type {View} */
  const below = (memory) => {
    const options = [["", `All ${count(plan.buffers.length)}`], ["peak", `${count(arena.peak.buffers.length)} at the peak`]];
    const choice = segments("Buffers", options, memory.shown ?? "", (shown) => Object.assign(memory, { shown }));
    return h(".below", h("h2.row", "Buffers, largest first", choice), memory.shown ? atPeak : all);
  };
  const [all, atPeak] = [[buffers(plan.buffers), unplaced(plan)], buffers(arena.peak.buffers)];
  return ({ node }) =>
    h(".workbench", h(".bench", summary(plan), assumptions(data.report, plan), arena.render(node), key, below), nodePanel(data, node));
}

function withoutBuffers(/** @type {Api<"MemoryReport">} */ plan) {
  const advice = plan.unknown_size.length > 0 && "No computed tensor has a known size. Declare dtypes and shapes in the graph, or run it again with sample shapes.";
  return h(".bench", empty("The arena is empty", advice), h(".below.whole", unplaced(plan)));
}

function summary(/** @type {Api<"MemoryReport">} */ plan) {
  return h(
    ".figures",
    figure("Arena", bytes(plan.arena_bytes), `${ratio(plan.arena_bytes, plan.lower_bound_bytes)} the lower bound`),
    figure("Lower bound", bytes(plan.lower_bound_bytes), "the most that can be live at once"),
    figure("With no sharing", bytes(plan.total_bytes), `${ratio(plan.total_bytes, plan.arena_bytes)} the arena`),
    figure("Buffers", count(plan.buffers.length), `aligned to ${bytes(plan.alignment)}`),
    plan.from_weights_bytes > 0 && figure("From weights", bytes(plan.from_weights_bytes), "outside the arena"),
    plan.unknown_size.length > 0 && figure("Of unknown size", count(plan.unknown_size.length), "left out of the arena"),
  );
}

/** @type {Column<{tensor: string, producer: string}>[]} */
const TENSOR = [
  ["Tensor", (row) => h("code", row.tensor)],
  ["Written by", (row) => nodeLink(row.producer)],
];

/** @type {Column<{tensor: string, bytes?: number, observed?: boolean, bounded?: boolean}>} */
const SIZE = ["Size", (row) => [row.observed && h("span.caution", "observed: "), row.bounded && "at most ", row.bytes !== undefined && bytes(row.bytes)], ".number"];

function buffers(/** @type {Api<"Buffer">[]} */ rows) {
  /** @type {Column<Api<"Buffer">>[]} */
  const columns = [
    ...TENSOR,
    SIZE,
    ["Offset", (buffer) => count(buffer.offset), ".number"],
    ["Steps", (buffer) => `${buffer.first_step}–${buffer.last_step}`, ".number"],
  ];
  return table(columns, rows.toSorted((a, b) => b.bytes - a.bytes));
}

function unplaced(/** @type {Api<"MemoryReport">} */ { unknown_size, in_variables, from_weights = [] }) {
  const rows = [
    ...unknown_size.map((row) => ({ ...row, why: "its size has no known bound, so the runtime allocates it" })),
    ...in_variables.map((row) => ({ ...row, why: `it lives in the variable ${row.variable}` })),
    ...from_weights.map((row) => ({ ...row, why: "it depends only on weights, so it is computed once" })),
  ];
  return rows.length > 0 && [h("h2", "Outside the arena"), table([...TENSOR, SIZE, ["Why", (row) => row.why]], rows)];
}

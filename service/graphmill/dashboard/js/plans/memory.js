import { legend } from "../canvas/legend.js";
import { h } from "../dom.js";
import { bytes, count, inputSizes, ratio } from "../format.js";
import { Inspector, nodeLink } from "../job/inspector.js";
import { empty, figure, table } from "../widgets.js";
import { Arena, IN_PLACE, OWN } from "./arena.js";

export function memoryTab(data, signal) {
  const plan = data.report.memory;
  const inspector = new Inspector(data, signal);
  if (!plan.buffers.length) return withoutBuffers(plan, inspector);
  const arena = new Arena(plan, signal);
  const key = legend(
    [[OWN, "buffer"], plan.buffers.some((buffer) => buffer.reuses) && [IN_PLACE, "overwrites its input"], [h("span.dashes"), "lower bound"]].filter(Boolean),
    `Offset against ${arena.timed ? "simulated time" : "steps"} · scroll to zoom time · Shift+scroll to zoom offsets`,
  );
  const below = h(".below", h("h2", "Buffers, largest first"), buffers(plan), unplaced(plan));
  const sizes = inputSizes(plan.input_shapes);
  const note = sizes && h(".toolbar.muted", `The plan holds for these input sizes: ${sizes}.`);
  function update({ node }) {
    inspector.showNode(node, "after");
    arena.select(node);
  }
  return { element: h(".workbench", h(".bench", summary(plan), note, arena.element, h(".legend", key), below), inspector.element), update };
}

function withoutBuffers(plan, inspector) {
  const advice = plan.unknown_size.length > 0 && "No computed tensor has a known size. Declare dtypes and shapes in the graph, or run it again with sample shapes.";
  const bench = h(".bench", empty("The arena is empty", advice), h(".below.whole", unplaced(plan)));
  return { element: h(".workbench", bench, inspector.element), update: ({ node }) => inspector.showNode(node, "after") };
}

function summary(plan) {
  return h(
    ".figures",
    figure("Arena", bytes(plan.arena_bytes), `${ratio(plan.arena_bytes, plan.lower_bound_bytes)} the lower bound`),
    figure("Lower bound", bytes(plan.lower_bound_bytes), "the most that is live at once"),
    figure("With no sharing", bytes(plan.total_bytes), `${ratio(plan.total_bytes, plan.arena_bytes)} the arena`),
    figure("Buffers", count(plan.buffers.length), `aligned to ${bytes(plan.alignment)}`),
    plan.unknown_size.length > 0 && figure("Of unknown size", count(plan.unknown_size.length), "left out of the arena"),
  );
}

const TENSOR = [
  ["Tensor", (row) => h("code", row.tensor)],
  ["Written by", (row) => nodeLink(row.producer)],
];

function buffers(plan) {
  const columns = [
    ...TENSOR,
    ["Size", (buffer) => bytes(buffer.bytes), ".number"],
    ["Offset", (buffer) => count(buffer.offset), ".number"],
    ["Steps", (buffer) => `${buffer.first_step}–${buffer.last_step}`, ".number"],
  ];
  return table(columns, plan.buffers.toSorted((a, b) => b.bytes - a.bytes));
}

function unplaced({ unknown_size, in_variables }) {
  const rows = [...unknown_size, ...in_variables];
  const why = (row) => (row.variable ? `it lives in the variable ${row.variable}` : "its size is unknown");
  return rows.length > 0 && [h("h2", "Outside the arena"), table([...TENSOR, ["Why", why]], rows)];
}

/** A card for each stage of the spec. */
import { h } from "../dom.js";
import { words } from "../format.js";
import { card } from "../widgets.js";
import { objectFields, resolve } from "./fields.js";

const ENGINES = [{ name: "npu", ops: ["Conv", "MatMul", "Gemm", "Add", "Relu"] }, { name: "cpu" }];
/** The service refuses a field that does not suit the mode. */
const PARTITION_FIELDS = {
  engine: { start: { engines: ENGINES }, main: ["engines"], others: ["min_nodes", "max_weight_bytes"] },
  shape: { start: {}, main: ["min_nodes"], others: [] },
  stages: { start: { count: 2 }, main: ["count"], others: ["max_weight_bytes", "link_bandwidth", "device"] },
};
const partitionBy = (by) => ({ by, ...structuredClone(PARTITION_FIELDS[by].start) });

const STAGES = {
  optimize: { usual: true, note: "Rewrite the graph into a smaller one that computes the same.", main: ["opset", "skip"] },
  compress: { note: "Make it faster or smaller with fewer bits, within a budget of accuracy. Add samples.", main: ["goal", "min_cosine"] },
  partition: { note: "Cut it into parts, by engine, by shape or into pipeline stages.", start: () => partitionBy("engine") },
  order: { note: "List the nodes in another runnable order.", main: ["by"], start: () => ({ by: "stable" }) },
  streams: { note: "Assign nodes to streams, and place the waits between them.", main: ["count", "strategy"] },
  memory: { note: "Give each tensor a place in one arena.", main: ["alignment"] },
  verify: { usual: true, note: "Run the original and the result, and compare them.", main: [] },
};

export function stageCards(spec, form) {
  const schema = form.schemas.JobSpec;
  const general = Object.keys(schema.properties).filter((key) => !(key in STAGES));
  const stages = Object.keys(STAGES).filter((key) => key in schema.properties);
  return [
    card("Inputs and outputs", null, h(".body", objectFields(schema, spec, form, ["input_shapes", "sample_shapes"], general))),
    stages.map((key) => stageCard(key, resolve(schema.properties[key], form.schemas), spec, form)),
  ];
}

function stageCard(key, schema, spec, form) {
  const { usual, note, start, main } = STAGES[key];
  const on = usual ? spec[key] !== false : Boolean(spec[key]);
  const options = spec[key]?.constructor === Object ? spec[key] : typeof spec[key] === "string" ? { by: spec[key] } : {};
  function toggle() {
    if (on === Boolean(usual)) spec[key] = usual ? false : (start?.() ?? {});
    else delete spec[key];
    form.redraw();
  }
  function changed(field) {
    if (usual && !Object.keys(options).length) delete spec[key];
    else spec[key] = options;
    if (key !== "partition" || field !== "by") return form.changed();
    spec[key] = partitionBy(options.by);
    form.redraw();
  }
  const mode = key === "partition" && (PARTITION_FIELDS[options.by] ?? PARTITION_FIELDS.engine);
  const fields = on && objectFields(schema, options, { ...form, changed, path: `spec.${key}` }, mode ? ["by", ...mode.main] : main, mode.others);
  const box = h("input", { type: "checkbox", checked: on, onchange: toggle, "data-key": `stage ${key}` });
  return h("section.card.stage", h("header", h("label", box, words(key)), h("span.muted", note)), fields && h(".body", fields));
}

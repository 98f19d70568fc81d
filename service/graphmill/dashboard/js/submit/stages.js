/** The usual aims, and a card for each stage of the spec. */
/** @import { Draft } from "./draft.js" */
/** @import { Form } from "./fields.js" */
import { h } from "../dom.js";
import { words } from "../format.js";
import { button, card, select } from "../widgets.js";
import { labelled, objectFields, resolve } from "./fields.js";
import { targetChoice } from "./target.js";

/** @type {Record<string, {main: string[], others: string[]}>} */
const PARTITION_MODES = {
  engine: { main: ["engines"], others: ["min_nodes", "max_weight_bytes"] },
  shape: { main: ["min_nodes"], others: [] },
  stages: { main: ["count", "measure"], others: ["max_weight_bytes", "link_bandwidth", "device"] },
};

/** The stages of the usual aims come first. `first` makes the fields that are not made from the schema. @type {Record<string, {note: string, first?: (form: Form) => View, main?: string[], own?: string}>} */
const STAGES = {
  target: { note: "Rewrite it into ops that a device or runtime takes.", first: targetChoice, main: ["approximate"], own: "extends" },
  compress: { note: "Use fewer bits, within a budget of accuracy.", first: samplesAdvice, main: ["goal", "max_kl", "min_cosine", "min_top1"] },
  benchmark: { note: "Time the original and the result in the target's runtime.", main: ["threads"] },
  gate: { note: "Fail if the result is slower, larger or less accurate than a baseline.", first: baselineChoice, main: ["max_time_ratio", "max_size_ratio"] },
  optimize: { note: "Rewrite the graph into a smaller one that computes the same.", main: ["opset", "skip"] },
  partition: { note: "Cut it into parts, by engine, by shape or into pipeline stages.", first: partitionMode },
  order: { note: "List the nodes in another runnable order.", main: ["by"] },
  streams: { note: "Assign nodes to streams, and place the waits between them.", main: ["count", "strategy"] },
  memory: { note: "Give each tensor a place in one arena.", main: ["alignment"] },
  verify: { note: "Run the original and the result, and compare them.", main: [] },
};
const INTERFACE = ["input_shapes", "dims", "sample_shapes"];

/** Fitting a device and making the model fast can be combined. @param {Draft} draft */
export function aims(draft) {
  const fits = draft.runs("target");
  const extras = ["target", "compress", "partition", "streams", "memory"];
  const fast = draft.runs("compress") && draft.get(["compress", "goal"]) !== "size";
  function turn(/** @type {string[]} */ stages, /** @type {boolean} */ on) {
    for (const stage of stages) draft.turn(stage, on);
    draft.turn("optimize", true);
  }
  function makeFast() {
    turn(["compress", "benchmark"], !fast);
    if (!fast) draft.set(["compress", "goal"], "speed");
  }
  /** @param {string} title @param {string} note @param {boolean} pressed @param {() => unknown} onclick */
  const aim = (title, note, pressed, onclick) => button([h("strong", title), h("span.muted", note)], onclick, ".aim", { "aria-pressed": pressed });
  return h(
    ".aims",
    { role: "group", ariaLabel: "Aim" },
    aim("Just simplify", "A smaller graph with the same outputs", !extras.some((stage) => draft.runs(stage)), () => turn([...extras, "benchmark"], false)),
    aim("Fit a device", "Only the ops that your device runs", fits, () => turn(["target"], !fits)),
    aim("Make it fast", "Fewer bits, for a little accuracy", fast, makeFast),
  );
}

/** @param {Form} form */
export function stageCards(form) {
  const schema = form.schemas.JobSpec;
  const others = Object.keys(schema.properties).filter((key) => !(key in STAGES));
  const cards = Object.keys(STAGES).map((key) => stageCard(form, key, resolve(schema.properties[key], form.schemas)));
  const general = card("Inputs and outputs", null, h(".body.fields", objectFields(form, [], schema, { main: INTERFACE, others })));
  return cards.toSpliced(Object.keys(STAGES).indexOf("gate"), 0, general);
}

/** @param {Form} form @param {string} key @param {any} schema */
function stageCard(form, key, schema) {
  const { note, first, main = [], own } = STAGES[key];
  const on = form.draft.runs(key);
  const box = h("input", { type: "checkbox", checked: on, onchange: (/** @type {FieldEvent} */ { target }) => form.draft.turn(key, target.checked) });
  const others = Object.keys(schema.properties ?? {}).filter((other) => other !== own);
  const keys = key === "partition" ? PARTITION_MODES[modeOf(form)] : { main, others };
  const body = on && schema.properties && h(".body.fields", first?.(form), objectFields(form, [key], schema, keys));
  return h("section.card.stage", h("header", h("label", box, words(key)), h("span.muted", note)), body);
}

const modeOf = (/** @type {Form} */ { draft }) => Object.keys(PARTITION_MODES).find((mode) => mode === draft.get(["partition", "by"])) ?? "engine";

/** @param {Form} form */
function partitionMode(form) {
  const [id, options] = ["spec.partition.by", Object.keys(PARTITION_MODES).map((mode) => [mode, mode])];
  const beside = form.draft.get(["partition", "engines"])?.length ? "goes to these engines" : "goes to the CPU";
  const note = modeOf(form) === "engine" && form.draft.runs("target") && `What does not fit the target ${beside}.`;
  return labelled(id, "By", select(options, modeOf(form), (mode) => form.draft.partitionBy(mode), { id }), note);
}

/** @param {Form} form */
function baselineChoice({ baseline }) {
  const [[field, value] = ["", ""]] = Object.entries(baseline);
  function choose(/** @type {string} */ next, text = "") {
    delete baseline[field];
    if (next) baseline[next] = text;
  }
  const kept = field === "baseline_graph" ? [[field, "The earlier job's baseline"]] : [];
  const options = [["", "This job's input"], ["baseline_label", "The last job with a label"], ["baseline_job", "A job, by its id"], ...kept];
  const oninput = (/** @type {FieldEvent} */ { target }) => choose(field, target.value.trim());
  const text = field && !kept.length && h("input", { key: field, ariaLabel: field === "baseline_job" ? "The baseline's job" : "The baseline's label", required: true, pattern: ".*\\S.*", value, oninput });
  return labelled("baseline", "Baseline", h(".row.wrap", select(options, field, choose, { id: "baseline" }), text));
}

/** @param {Form} form */
function samplesAdvice({ files }) {
  const samples = files.isFolder ? "about 200 real texts, images or recordings" : "32 or more real inputs, as an .npz file";
  return !files.entries.some(({ role }) => role === "samples") && h("p.caution", `Drop ${samples}. Without them, accuracy is judged on generated inputs only.`);
}

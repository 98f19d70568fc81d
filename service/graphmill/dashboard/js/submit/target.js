/** The choice of a target: a built-in one, or conditions from a file. */
/** @import { Form } from "./fields.js" */
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { select } from "../widgets.js";
import { asObject } from "./draft.js";
import { labelled } from "./fields.js";
import { fileButton } from "./files.js";

/** Stands for the user's own conditions among the names of the built-in targets. */
const OWN = " ";

/** @param {Form} form */
export function targetChoice(form) {
  const { draft, files } = form;
  const [id, conditions, hasOwn] = ["spec.target.extends", asObject(draft.get(["target"])), draft.hasOwnTarget];
  const own = [files.of("target")[0]?.name ?? conditions.name ?? "My own conditions", conditions.extends && `based on ${conditions.extends}`];
  const options = [hasOwn ? [OWN, own.filter(Boolean).join(", ")] : ["", "Choose…"], ...form.targets.map((target) => [target.name, `${target.name}: ${support(form, target.conditions)}`])];
  const chosen = form.targets.find((target) => target.name === conditions.extends);
  const builtIn = chosen && `${sentence(chosen.description)} ${chosen.tested ? "Tested on" : "From the documentation at"} ${chosen.version}.`;
  const note = hasOwn ? "Its conditions are under “More options”. Picking a built-in target replaces them." : builtIn;
  function choose(/** @type {string} */ name) {
    files.forget("target");
    draft.chooseTarget(name ? { extends: name } : {});
  }
  const control = h(
    ".row.wrap",
    select(options, hasOwn ? OWN : (conditions.extends ?? ""), choose, { id, required: true }),
    fileButton("Use a target file…", (chosen) => form.addFiles(chosen, "target")),
  );
  const dynamic = (conditions.static_shapes ?? chosen?.conditions.static_shapes) ? dynamicInputs(form) : [];
  return [
    labelled(id, "Device or runtime", control, note ?? "Pick a built-in target, or drop a JSON file with your device's conditions."),
    dynamic.length > 0 && h("p.caution", "This target needs fixed shapes. Under “Input shapes” below, give the sizes of ", h("code", dynamic.join(", ")), "."),
  ];
}

/** How far the live workers can try a result for this target. @param {Form} form @param {Api<"TargetSpec">} conditions */
function support({ workers }, { runtime, runtime_options }) {
  // Workers announce only the default provider of ONNX Runtime.
  if (runtime_options?.provider) return "checked by its table, unless a worker has that provider";
  const found = workers.flatMap((worker) => worker.runtimes).filter(({ name, version }) => name === runtime && version);
  const best = found.find(({ times }) => times) ?? found.find(({ runs }) => runs) ?? found[0];
  if (!best) return "no worker has it, so its table decides";
  return best.times ? `a worker runs and times it, in ${best.version}` : `a worker checks the fit in ${best.version}, but cannot time it`;
}

/** The names of the inputs that have a dim which neither the model nor the spec fixes. @param {Form} form */
function dynamicInputs({ draft, model }) {
  function isFixed(/** @type {string} */ name, /** @type {number | string | null} */ dim, /** @type {number} */ axis) {
    const chosen = draft.get(["input_shapes", name, axis]) ?? dim;
    const size = typeof chosen === "string" ? draft.get(["dims", chosen]) : chosen;
    return Number.isInteger(size) && size >= 0;
  }
  return (model?.inputs ?? []).filter(({ name, shape }) => shape?.some((dim, axis) => !isFixed(name, dim, axis))).map(({ name }) => name);
}

/** The choice of a target: a built-in one, or conditions from a file. */
/** @import { Form } from "./fields.js" */
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { redraw } from "../screen.js";
import { select, toast } from "../widgets.js";
import { asObject } from "./draft.js";
import { labelled, slotAt } from "./fields.js";
import { fileButton } from "./files.js";

const MOST_BYTES = 2 ** 22;
/** A graph and a profile can be JSON too, but they have none of these keys. */
const TELLING_KEYS = ["ops", "exclude_ops", "extra_ops", "extends", "limits", "dtypes", "max_rank", "static_shapes"];

/** @param {File} file */
async function readObject(file) {
  if (file.size > MOST_BYTES) throw new Error("it is too large");
  const value = JSON.parse(await file.text());
  if (value?.constructor !== Object) throw new Error("it is not a JSON object");
  return value;
}

/** Whether a dropped file holds a target's conditions. @param {File} file */
export async function isTarget(file) {
  const value = /\.json$/i.test(file.name) ? await readObject(file).catch(() => ({})) : {};
  return TELLING_KEYS.some((key) => key in value);
}

/** @param {Form["draft"]} draft @param {File} file */
export async function useTargetFile(draft, file) {
  try {
    draft.set(["target"], await readObject(file));
    toast(`${file.name} is now the target.`);
  } catch (error) {
    toast(`${file.name} cannot be read as a target: ${/** @type {Error} */ (error).message}`);
  }
  redraw();
}

/** @param {Form} form */
export function targetChoice(form) {
  const { id, get, set } = slotAt(form, ["target", "extends"]);
  const { name, ...conditions } = asObject(form.draft.get(["target"]));
  const hasOwn = Object.keys(conditions).some((key) => key !== "extends" && key !== "approximate");
  const options = [["", hasOwn ? `${name ?? "My own conditions"}` : "Choose…"], ...form.targets.map((target) => [target.name, target.name])];
  const chosen = form.targets.find((target) => target.name === get());
  const note = chosen
    ? `${sentence(chosen.description)} ${chosen.tested ? "Tested on" : "From the documentation at"} ${chosen.version}.`
    : "Pick a built-in target, or drop a JSON file with your device's conditions.";
  const control = h(
    ".row.wrap",
    select(options, get() ?? "", (name) => set(name || undefined), { id, required: !hasOwn }),
    fileButton("Use a target file…", ([file]) => useTargetFile(form.draft, file)),
  );
  const dynamic = (conditions.static_shapes ?? chosen?.conditions.static_shapes) ? dynamicInputs(form) : [];
  return [
    labelled(id, "Device or runtime", control, [note, chosen && hasOwn && " The options below change it."]),
    dynamic.length > 0 && h("p.caution", "This target needs fixed shapes. Under “Input shapes” below, give the sizes of ", h("code", dynamic.join(", ")), "."),
  ];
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

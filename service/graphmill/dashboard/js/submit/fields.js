/** Fields from the service's own JSON Schema, so that the form has every option that the service has. */
/** @import { Slot } from "./controls.js" */
/** @import { Draft, Path } from "./draft.js" */
import { h } from "../dom.js";
import { plural, words } from "../format.js";
import { button, cross, prose, select } from "../widgets.js";
import { checkboxes, jsonOrText, namePicker, numberInput, numberOrText, pairsInput, shapeInputs, textInput } from "./controls.js";
import { asObject } from "./draft.js";
import { CHOICES, EXAMPLES, FIELDS, LISTS } from "./wording.js";

/**
 * @typedef {object} Form What the fields are made from.
 * @property {Draft} draft
 * @property {Record<string, any>} schemas
 * @property {Api<"ListedRule">[]} rules
 * @property {Api<"BuiltInTarget">[]} targets
 * @property {Api<"Summary"> | null} [model] The model's summary, once it is read.
 * @property {Api<"Worker">[]} workers
 * @property {Record<string, string>} baseline
 * @property {import("./files.js").Files} files
 * @property {(files: Chosen[], role?: string) => unknown} addFiles
 */

const DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"];

/** Names to offer in a list field. @param {Path} path @param {Form} form */
function offered(path, { model, rules, targets }) {
  const key = String(path.at(-1));
  if (key === "skip" || key === "only") return rules.map((rule) => [rule.name, rule.description]);
  if (key.endsWith("ops")) {
    const others = targets.flatMap(({ conditions }) => conditions.ops ?? []).filter((op) => !Object.hasOwn(model?.ops ?? {}, op));
    return [...Object.entries(model?.ops ?? {}).map(([op, nodes]) => [op, plural(nodes, "node")]), ...[...new Set(others)].sort().map((op) => [op, ""])];
  }
  if (key === "outputs") return (model?.outputs ?? []).map(({ name }) => [name, ""]);
  if (key === "inputs") return (model?.inputs ?? []).map(({ name, producer }) => [producer ?? name, ""]);
  return key === "dtypes" ? DTYPES.map((dtype) => [dtype, ""]) : [];
}

/** @param {Form} form @param {Path} path */
function listWording({ draft }, path) {
  const { unknown, unset } = LISTS[String(path.at(-1))] ?? {};
  const base = path[0] === "target" && draft.get(["target", "extends"]);
  return { unknown, unset: unset && base ? `As in ${base}` : unset };
}

/** A field's schema, with references followed and without the alternatives null, true and false. @param {Json} schema @param {Record<string, Json>} schemas */
export function resolve(schema, schemas) {
  /** @type {Json[]} */
  const choices = schema.anyOf ?? [schema];
  const choice = choices.find(({ $ref }) => $ref) ?? choices.find(({ type }) => type !== "null" && type !== "boolean") ?? choices[0];
  return { ...(choice.$ref ? schemas[choice.$ref.split("/").pop()] : choice), ...schema };
}

/** @param {Form} form @param {Path} path @returns {Slot} */
export const slotAt = ({ draft }, path) => ({
  id: ["spec", ...path].join("."),
  get: () => draft.get(path),
  set: (value) => draft.set(path, value),
});

/**
 * The `main` keys of the object at a path, with the others behind “More options”.
 * @param {Form} form
 * @param {Path} path
 * @param {any} schema
 * @param {{main: string[], others?: string[]}} keys
 * @returns {View}
 */
export function objectFields(form, path, schema, { main, others = Object.keys(schema.properties) }) {
  const known = (/** @type {string} */ key) => key in schema.properties;
  const fields = (/** @type {string[]} */ keys) => keys.filter(known).map((key) => field(form, [...path, key], resolve(schema.properties[key], form.schemas)));
  const rest = others.filter((key) => !main.includes(key));
  const open = rest.some((key) => form.draft.get([...path, key]) !== undefined);
  return [fields(main), rest.length > 0 && h("details", { open }, h("summary", "More options"), h(".fields", fields(rest)))];
}

/** @param {string} id @param {View} label @param {View} control @param {View} [note] */
export const labelled = (id, label, control, note) =>
  h(".field", { key: id }, h("label", { for: id }, label), control, note && h("small", note));

/** @param {Form} form @param {Path} path @param {any} schema */
function field(form, path, schema) {
  const key = String(path.at(-1));
  const [label = words(key), note = schema.description] = FIELDS[path.join(".")] ?? [];
  // The service's messages name the key, so a field with another label shows it too.
  const text = [note, label !== words(key) && `In the spec: \`${key}\`.`].filter(Boolean).join(" ");
  return labelled(slotAt(form, path).id, label, control(form, path, schema, label), text && prose(text));
}

/** @param {Form} form @param {Path} path @param {any} schema @param {string} label @returns {View} */
function control(form, path, schema, label) {
  const [slot, name] = [slotAt(form, path), path.join(".")];
  const { id, get, set } = slot;
  const choices = schema.enum ?? (schema.const && [schema.const]);
  if (choices) {
    const options = [...(schema.default == null ? [["", "default"]] : []), ...choices.map((/** @type {string} */ value) => [value, CHOICES[name]?.[value] ?? value])];
    return select(options, get() ?? schema.default ?? "", (value) => set(value || undefined), { id });
  }
  if (schema.type === "boolean") {
    const onchange = (/** @type {FieldEvent} */ { target }) => set(target.checked === Boolean(schema.default) ? undefined : target.checked);
    return h("input", { id, type: "checkbox", checked: get() ?? schema.default, onchange });
  }
  if (name === "rebatch") return textInput(slot, numberOrText, { placeholder: "batch" });
  if (name === "constants") return pairsInput(slot, jsonOrText, EXAMPLES[name]);
  if (schema.type === "integer" || schema.type === "number") return numberInput(slot, schema);
  if (schema.items?.$ref) return engines(form, path, resolve(schema.items, form.schemas));
  if (schema.items?.enum) return checkboxes(slot, schema.items.enum, schema.default, schema.minItems > 0);
  if (schema.type === "array") return namePicker(slot, offered(path, form), listWording(form, path));
  if (schema.properties) return h(".fields", objectFields(form, path, schema, { main: Object.keys(schema.properties) }));
  const member = schema.additionalProperties;
  if (member?.$ref) return h("span.muted", `${Object.keys(asObject(get())).join(", ") || "None"}. Edit them in the spec's text.`);
  if (member?.type === "array") return shapeInputs(slot, { inputs: form.model?.inputs, label, takesNames: name === "input_shapes" });
  if (member) return pairsInput(slot, member.type === "integer" ? numberOrText : String, EXAMPLES[name]);
  return textInput(slot, String, { required: schema.minLength > 0 && !("default" in schema || schema.anyOf) });
}

/** The engines of a partition. A new one goes before the last, which is the fallback. @param {Form} form @param {Path} path @param {Json} schema */
function engines(form, path, schema) {
  const { get, set } = slotAt(form, path);
  const list = () => (Array.isArray(get()) ? get() : []);
  const entry = (/** @type {unknown} */ _, /** @type {number} */ at) =>
    h(
      ".entry.row",
      h(".grow.fields", objectFields(form, [...path, at], schema, { main: ["name", "ops"] })),
      cross(`Remove engine ${at + 1}`, () => set(list().toSpliced(at, 1))),
    );
  const add = () => set(list().toSpliced(-1, 0, { name: `engine${list().length + 1}` }));
  return h(".stack.tight", list().map(entry), h("div", button("Add an engine", add, ".small")));
}

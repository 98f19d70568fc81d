/** Fields from the service's own JSON Schema, so that the form has every option that the service has. */
import { h } from "../dom.js";
import { plural, words } from "../format.js";
import { button, select } from "../widgets.js";
import { namePicker, numberInput, pairsInput, shapeInputs, sizeOrNameInput } from "./controls.js";

const DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"];

/** Names to offer in a list field, by the field's key. */
function offered(key, { model, rules }) {
  if (key === "skip" || key === "only") return rules.map((rule) => [rule.name, rule.description]);
  if (key.endsWith("ops")) return Object.entries(model?.ops ?? {}).map(([op, nodes]) => [op, plural(nodes, "node")]);
  if (key === "types") return ["int8", "int4", "float16"].map((type) => [type, ""]);
  if (key === "outputs") return (model?.outputs ?? []).map(({ name }) => [name, ""]);
  if (key === "inputs") return (model?.inputs ?? []).map(({ name, producer }) => [producer ?? name, ""]);
  return key === "dtypes" ? DTYPES.map((dtype) => [dtype, ""]) : [];
}

/** A field's schema, with references followed and without the alternatives null, true and false. */
export function resolve(schema, schemas) {
  const choices = schema.anyOf ?? [schema];
  const choice = choices.find(({ $ref }) => $ref) ?? choices.find(({ type }) => type !== "null" && type !== "boolean") ?? choices[0];
  return { ...(choice.$ref ? schemas[choice.$ref.split("/").pop()] : choice), ...schema };
}

/** Backticks in the schema's descriptions mark code. */
export const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

/**
 * The `main` keys of an object, with the others behind “More options”.
 * `form` has schemas, model, rules and the object's path, and changed() and redraw() to call after an edit.
 */
export function objectFields(schema, holder, form, main, others = Object.keys(schema.properties)) {
  const fields = (keys) => keys.map((key) => field(key, resolve(schema.properties[key], form.schemas), holder, form));
  const rest = others.filter((key) => !main.includes(key));
  const more = rest.length > 0 && h("details", { open: rest.some((key) => key in holder), "data-key": `${form.path} more` }, h("summary", "More options"), h(".fields", fields(rest)));
  return h(".fields", fields(main.filter((key) => key in schema.properties)), more);
}

function field(key, schema, holder, form) {
  function set(value) {
    if (value === undefined) delete holder[key];
    else holder[key] = value;
    form.changed(key);
  }
  const id = `${form.path}.${key}`;
  return h(".field", h("label", { htmlFor: id }, words(key)), control(key, schema, holder[key], set, form, id), schema.description && h("small", prose(schema.description)));
}

function control(key, schema, value, set, form, id) {
  const identity = { id, "data-key": id };
  if (schema.enum) {
    const unset = schema.default == null ? [["", "default"]] : [];
    const options = [...unset, ...schema.enum.map((name) => [name, name])];
    return select(options, value ?? schema.default ?? "", (name) => set(name || undefined), identity);
  }
  if (schema.type === "boolean") {
    const onchange = ({ target }) => set(target.checked === Boolean(schema.default) ? undefined : target.checked);
    return h("input", { ...identity, type: "checkbox", checked: value ?? schema.default, onchange });
  }
  if (key === "rebatch") return sizeOrNameInput(value, set, identity);
  if (schema.type === "integer" || schema.type === "number") return numberInput(schema, value, set, identity);
  if (schema.items?.$ref) return entries(resolve(schema.items, form.schemas), Array.isArray(value) ? value : [], set, { ...form, path: id });
  if (schema.type === "array") return namePicker(offered(key, form), value, set, identity);
  if (schema.properties) {
    const inner = { ...value };
    const changed = () => set(Object.keys(inner).length ? inner : undefined);
    return objectFields(schema, inner, { ...form, changed, path: id }, Object.keys(schema.properties));
  }
  if (["integer", "string"].includes(schema.additionalProperties?.type)) return pairsInput(schema, value, set, identity);
  if (schema.type === "object") return shapeInputs(form.model?.inputs ?? [], value, set, words(key), key === "input_shapes");
  return h("input", { ...identity, value, required: schema.minLength > 0 && !("default" in schema), oninput: ({ target }) => set(target.value || undefined) });
}

/** The engines of a partition. A new one goes before the last, which is the fallback. */
function entries(schema, list, set, form) {
  const replace = (next) => () => (set(next), form.redraw());
  const entry = (holder, at) =>
    h(".entry.row", h(".grow", objectFields(schema, holder, { ...form, path: `${form.path}.${at}` }, ["name", "ops"])), button("✕", replace(list.toSpliced(at, 1)), ".quiet.small", { ariaLabel: `Remove engine ${at + 1}` }));
  const add = button("Add an engine", replace(list.toSpliced(-1, 0, { name: `engine${list.length + 1}` })), ".small", { "data-key": "add engine" });
  return h(".stack.tight", list.map(entry), h("div", add));
}

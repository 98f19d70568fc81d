/** Controls for the kinds of value in a spec. */
/** @import { Properties } from "../dom.js" */
import { h } from "../dom.js";
import { dimsText } from "../format.js";
import { button } from "../widgets.js";
import { asObject } from "./draft.js";

/** @typedef {{id: string, get(): any, set(value: any): void}} Slot A control's value. Undefined means the default. */

/** @param {Slot} slot @param {any} schema */
export function numberInput({ id, get, set }, schema) {
  const oninput = (/** @type {FieldEvent} */ { target }) => set(target.value === "" ? undefined : target.valueAsNumber);
  const placeholder = schema.default >= 1e9 ? schema.default.toExponential() : schema.default;
  const step = schema.type === "integer" ? 1 : "any";
  return h("input", { id, type: "number", step, min: schema.minimum, max: schema.maximum, placeholder, value: get(), oninput });
}

/** @param {Slot} slot @param {(text: string) => any} parse @param {Properties} properties */
export function textInput({ id, get, set }, parse, properties = {}) {
  const oninput = (/** @type {FieldEvent} */ { target }) => set(target.value.trim() ? parse(target.value.trim()) : undefined);
  return h("input", { id, value: get(), oninput, ...properties });
}

/** A list of names, each typed or taken from those offered. @param {Slot} slot @param {string[][]} offered [name, note] */
export function namePicker({ id, get, set }, offered) {
  const names = () => [get() ?? []].flat().map(String);
  const update = (/** @type {string[]} */ next) => set(next.length ? [...new Set(next)] : undefined);
  function take(/** @type {FieldEvent} */ { target }) {
    const text = target.value.trim();
    target.value = "";
    const typed = offered.some(([name]) => name === text) ? [text] : text.split(",").map((name) => name.trim());
    if (text) update([...names(), ...typed.filter(Boolean)]);
  }
  function onkeydown(/** @type {KeyboardEvent & FieldEvent} */ event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    take(event);
  }
  const remove = (/** @type {string} */ name) => button("✕", () => update(names().filter((other) => other !== name)), ".quiet", { ariaLabel: `Remove ${name}` });
  const taken = new Set(names());
  return h(
    ".row.wrap.picker",
    [...taken].map((name) => h("span.chip", { key: name }, name, remove(name))),
    h("input", { id, list: `${id} offered`, placeholder: "Add…", autocomplete: "off", onchange: take, onkeydown }),
    h("datalist", { id: `${id} offered` }, offered.filter(([name]) => !taken.has(name)).map(([name, note]) => h("option", { value: name }, note))),
  );
}

/** Any of a few fixed names. @param {Slot} slot @param {string[]} names @param {string[]} usual */
export function checkboxes({ id, get, set }, names, usual) {
  const chosen = (/** @type {string} */ name) => [get() ?? usual].flat().includes(name);
  const toggle = (/** @type {string} */ name) => set(names.filter((other) => chosen(other) !== (other === name)));
  const box = (/** @type {string} */ name) => h("label.row", h("input", { type: "checkbox", checked: chosen(name), onchange: () => toggle(name) }), name);
  return h(".row.wrap", { id, role: "group" }, names.map(box));
}

/** @param {string} text */
export const numberOrText = (text) => (/^\d+$/.test(text) ? Number(text) : text);

/** @param {string} text */
export function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** Values by name, typed as `a=1, b=[2, 3]`. @param {Slot} slot @param {(text: string) => any} parse @param {string} [example] */
export function pairsInput(slot, parse, example = "name=value") {
  function parsePairs(/** @type {string} */ text) {
    const pairs = text.split(/,(?=[^=,]+=|\s*$)/).map((typed) => typed.split("=").map((part) => part.trim())).filter(([name, value]) => name && value);
    return pairs.length ? Object.fromEntries(pairs.map(([name, value]) => [name, parse(value)])) : undefined;
  }
  const value = Object.entries(asObject(slot.get())).map(([name, given]) => `${name}=${Array.isArray(given) ? JSON.stringify(given) : given}`).join(", ");
  const pair = "[^=,]+=([^=,]+|\\s*\\[[^=]*\\]\\s*)";
  const pattern = `${pair}(,${pair})*,?\\s*`;
  return textInput(slot, parsePairs, { class: "mono", value, placeholder: `${example}, …`, title: `Pairs such as ${example}`, pattern });
}

const SIZES = { pattern: "[\\d\\s,x\\[\\]]*", title: "Whole numbers, such as 1, 3, 224, 224" };
const SIZES_OR_NAMES = { pattern: "[\\w\\s,?\\[\\]]*", title: "Sizes, names, or ? to keep a dim, such as 1, 3, ?, width" };

/**
 * A row of sizes for each of the model's inputs. A row that was typed in stays, even if the model changes.
 * @param {Slot} slot
 * @param {{inputs?: Api<"Tensor">[], label: string, takesNames: boolean}} options `inputs` are known once the model is read.
 * @returns {View}
 */
export const shapeInputs = ({ get, set }, { inputs, label, takesNames }) => (memory) => {
  memory.typedIn ??= new Set();
  const shapes = () => new Map(Object.entries(asObject(get())));
  const declared = new Map(inputs?.map(({ name, shape }) => [name, dimsText(shape ?? [])]));
  function row(/** @type {string} */ name) {
    function oninput(/** @type {FieldEvent} */ { target }) {
      const dims = target.value.match(/^[\d\s,x[\]]*$/.test(target.value) ? /\d+/g : /\w+|\?/g);
      const next = shapes();
      if (dims && target.validity.valid) next.set(name, dims.map((dim) => (dim === "?" ? null : numberOrText(dim))));
      else next.delete(name);
      memory.typedIn.add(name);
      set(next.size ? Object.fromEntries(next) : undefined);
    }
    const value = dimsText([shapes().get(name) ?? []].flat());
    return h(
      ".field",
      { key: name },
      h("code.clip", { title: name }, name),
      h("input.mono", { ...(takesNames ? SIZES_OR_NAMES : SIZES), placeholder: declared.get(name), ariaLabel: `${label} of ${name}`, value, oninput }),
      inputs && value && !declared.has(name) && h("small.caution", "This model has no input of this name."),
    );
  }
  const names = [...new Set([...declared.keys(), ...shapes().keys(), ...memory.typedIn])];
  return names.length ? h(".stack.tight", names.map(row)) : h("span.muted", "The model's inputs appear here.");
};

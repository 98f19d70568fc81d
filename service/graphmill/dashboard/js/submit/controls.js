/** Controls for the kinds of value in a spec. */
/** @import { Properties } from "../dom.js" */
import { h } from "../dom.js";
import { dimsText, plural } from "../format.js";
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

/** For `after`: keeps the form from being sent while there is a fault. @param {string | false | undefined} fault */
export const refusing = (fault) => (/** @type {HTMLInputElement} */ element) => element.setCustomValidity(fault || "");

/**
 * A list of names, each typed or taken from those offered.
 * @param {Slot} slot
 * @param {string[][]} offered [name, note]
 * @param {{unset?: string, unknown?: string}} wording As in `LISTS`.
 */
export function namePicker({ id, get, set }, offered, { unset, unknown } = {}) {
  const names = () => [get() ?? []].flat().map(String);
  const known = offered.map(([name]) => name);
  const update = (/** @type {string[]} */ next) => set(next.length ? [...new Set(next)] : undefined);
  const spelled = (/** @type {string} */ word) => (known.includes(word) ? word : (known.find((name) => name.toLowerCase() === word.toLowerCase()) ?? word));
  function take(/** @type {FieldEvent} */ { target }) {
    const text = target.value.trim();
    target.value = "";
    const typed = known.includes(text) ? [text] : unknown ? text.split(/[\s,;"'[\]]+/).map(spelled) : text.split(",").map((name) => name.trim());
    if (text) update([...names(), ...typed.filter(Boolean)]);
  }
  function onkeydown(/** @type {KeyboardEvent & FieldEvent} */ event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    take(event);
  }
  const remove = (/** @type {string} */ name) => button("✕", () => update(names().filter((other) => other !== name)), ".quiet", { ariaLabel: `Remove ${name}` });
  const taken = new Set(names());
  const strangers = [...taken].filter((name) => !known.includes(name));
  return h(
    ".row.wrap.picker",
    [...taken].map((name) => h("span.chip", { key: name }, name, remove(name))),
    unset && !taken.size && h("strong", get() ? "None" : unset),
    h("input", { id, list: `${id} offered`, placeholder: "Add…", autocomplete: "off", onchange: take, onkeydown }),
    h("datalist", { id: `${id} offered` }, offered.filter(([name]) => !taken.has(name)).map(([name, note]) => h("option", { value: name }, note))),
    unknown && strangers.length > 0 && h("small.caution", `${unknown} `, h("code", strangers.join(", ")), "."),
  );
}

/** Any of a few fixed names. @param {Slot} slot @param {string[]} names @param {string[]} usual @param {boolean} needsOne */
export function checkboxes({ id, get, set }, names, usual, needsOne) {
  const chosen = (/** @type {string} */ name) => [get() ?? usual].flat().includes(name);
  const toggle = (/** @type {string} */ name) => set(names.filter((other) => chosen(other) !== (other === name)));
  const after = refusing(needsOne && !names.some(chosen) && "Tick at least one.");
  const box = (/** @type {string} */ name) => h("label.row", h("input", { type: "checkbox", checked: chosen(name), onchange: () => toggle(name), after }), name);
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

/**
 * Reads `1, 3, ?, width`, `1 3 48 192` or `?x3x48x192`. Returns nothing if the text is not clearly one of these.
 * @param {string} text
 * @param {boolean} takesNames Whether a dim may be a name, or `?` or -1 to keep it.
 */
function parseDims(text, takesNames) {
  const bare = text.replace(/^\s*[[(]|,?\s*[\])]?\s*$/g, "").trim();
  const isProduct = !bare.includes(",") && /[\d?]\s*[x×*]|[x×*]\s*[\d?]/i.test(bare);
  const words = bare.split(isProduct ? /\s*[x×*]\s*/i : bare.includes(",") ? /\s*,\s*/ : /\s+/);
  // Among x's, the name `max_len` would be cut in two.
  const name = isProduct ? /^([a-z]|batch|seq|height|width)$/i : /^[a-z_][\w.]*$/i;
  const isKept = (/** @type {string} */ word) => word === "?" || word === "-1";
  const isValid = words.every((word) => /^\d+$/.test(word) || (takesNames && (isKept(word) || name.test(word))));
  return isValid ? words.map((word) => (isKept(word) ? null : numberOrText(word))) : undefined;
}

/**
 * A row of sizes for each of the model's inputs. A row that was typed in stays, even if the model changes.
 * @param {Slot} slot
 * @param {{inputs?: Api<"TensorDetail">[], label: string, takesNames: boolean}} options `inputs` are known once the model is read.
 * @returns {View}
 */
export const shapeInputs = ({ get, set }, { inputs, label, takesNames }) => (memory) => {
  memory.typed ??= new Map();
  const shapes = () => new Map(Object.entries(asObject(get())));
  const declared = new Map(inputs?.map(({ name, shape }) => [name, shape]));
  const example = takesNames ? "Give sizes, names, or ? to keep a dim, such as 1, 3, ?, width." : "Give whole numbers, such as 1, 3, 224, 224.";
  function row(/** @type {string} */ name) {
    function oninput(/** @type {FieldEvent} */ { target }) {
      const [dims, next] = [parseDims(target.value, takesNames), shapes()];
      if (dims) next.set(name, dims);
      else next.delete(name);
      memory.typed.set(name, target.value.trim());
      set(next.size ? Object.fromEntries(next) : undefined);
    }
    const [dims, typed, rank] = [[shapes().get(name) ?? []].flat(), memory.typed.get(name), declared.get(name)?.length];
    const fault = !shapes().has(name) && typed && !parseDims(typed, takesNames) && example;
    const value = dimsText(dims);
    const misfit = inputs && value && (!declared.has(name) ? "This model has no input of this name." : rank !== undefined && rank !== dims.length && `This input has ${plural(rank, "dim")}.`);
    return h(
      ".field",
      { key: name },
      h("code.clip", { title: name }, name),
      h("input.mono", { placeholder: dimsText(declared.get(name) ?? []), ariaLabel: `${label} of ${name}`, value, oninput, after: refusing(fault) }),
      (fault || misfit) && h("small.caution", fault || misfit),
    );
  }
  const names = [...new Set([...declared.keys(), ...shapes().keys(), ...memory.typed.keys()])];
  return names.length ? h(".stack.tight", names.map(row)) : h("span.muted", "The model's inputs appear here.");
};

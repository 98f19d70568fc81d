/** Controls for the kinds of value in a spec. Each calls `set` with the new value, or with undefined for the default. */
import { fill, h, uniqueId } from "../dom.js";
import { tensorType } from "../format.js";
import { button } from "../widgets.js";

export function numberInput(schema, value, set, properties) {
  const oninput = ({ target }) => set(target.value === "" ? undefined : target.valueAsNumber);
  const placeholder = schema.default >= 1e9 ? schema.default.toExponential() : schema.default;
  const step = schema.type === "integer" ? 1 : "any";
  return h("input", { ...properties, type: "number", step, min: schema.minimum, max: schema.maximum, placeholder, value, oninput });
}

/** A list of names, each typed or taken from `offered`, which holds [name, note] pairs. */
export function namePicker(offered, value, set, properties) {
  let names = [value ?? []].flat();
  const [chips, options] = [h("span.row.wrap.picker"), h("datalist", { id: uniqueId() })];
  const input = h("input", { list: options.id, placeholder: "Add…", autocomplete: "off", ...properties });
  function update(next) {
    names = [...new Set(next)];
    set(names.length ? names : undefined);
    draw();
  }
  function draw() {
    const remove = (name) => button("✕", () => (update(names.filter((other) => other !== name)), input.focus()), ".quiet", { ariaLabel: `Remove ${name}` });
    fill(chips, names.map((name) => h("span.chip", name, remove(name)))).hidden = !names.length;
    fill(options, offered.filter(([name]) => !names.includes(name)).map(([name, note]) => h("option", { value: name }, note)));
  }
  function take() {
    const text = input.value.trim();
    input.value = "";
    const typed = offered.some(([name]) => name === text) ? [text] : text.split(",").map((name) => name.trim());
    if (text) update([...names, ...typed.filter(Boolean)]);
  }
  input.onchange = take;
  input.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), take());
  draw();
  return h(".row.wrap.picker", chips, input, options);
}

const numberOrText = (text) => (/^\d+$/.test(text) ? Number(text) : text);

/** A size, or a name. */
export function sizeOrNameInput(value, set, properties) {
  return h("input", { ...properties, value, oninput: ({ target }) => set(target.value.trim() ? numberOrText(target.value.trim()) : undefined) });
}

/** Values by name, typed as `a=1, b=2`. */
export function pairsInput(schema, value, set, properties) {
  const parse = schema.additionalProperties.type === "integer" ? numberOrText : String;
  function oninput({ target }) {
    const pairs = target.value.split(",").map((pair) => pair.split("=").map((part) => part.trim())).filter(([name, text]) => name && text);
    set(pairs.length ? Object.fromEntries(pairs.map(([name, text]) => [name, parse(text)])) : undefined);
  }
  const text = Object.entries(value ?? {}).map((pair) => pair.join("=")).join(", ");
  return h("input.mono", { ...properties, placeholder: "name=value, …", pattern: "[^=,]+=[^=,]+(,[^=,]+=[^=,]+)*,?\\s*", value: text, oninput });
}

/** A row of sizes for each of the model's inputs. With `choices`, a dim may also be a name, or ? to keep it. */
export function shapeInputs(inputs, value, set, label, choices) {
  const shapes = new Map(Object.entries(value ?? {}));
  const types = new Map([...[...shapes.keys()].map((name) => [name, ""]), ...inputs.map((input) => [input.name, tensorType(input)])]);
  function row([name, placeholder]) {
    function oninput({ target }) {
      const dims = target.value.match(/^[\d\s,x[\]]*$/.test(target.value) ? /\d+/g : /\w+|\?/g);
      if (dims && target.validity.valid) shapes.set(name, dims.map((dim) => (dim === "?" ? null : numberOrText(dim))));
      else shapes.delete(name);
      set(shapes.size ? Object.fromEntries(shapes) : undefined);
    }
    const allowed = choices
      ? { pattern: "[\\w\\s,?\\[\\]]*", title: "Sizes, names, or ? to keep a dim, such as 1, 3, ?, width" }
      : { pattern: "[\\d\\s,x\\[\\]]*", title: "Whole numbers, such as 1, 3, 224, 224" };
    const properties = { placeholder, ...allowed, ariaLabel: `${label} of ${name}`, "data-key": `${label} ${name}` };
    return h(".field", h("code.clip", { title: name }, name), h("input.mono", { ...properties, value: shapes.get(name)?.map((dim) => dim ?? "?").join(", "), oninput }));
  }
  return types.size ? h(".stack.tight", [...types].map(row)) : h("span.muted", "The model's inputs appear here.");
}

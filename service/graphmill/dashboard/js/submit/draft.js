/** The spec that the form edits. Whatever is switched off is set aside, and comes back when it is switched on again. */

/** @typedef {(string | number)[]} Path The keys that lead from the spec to one of its values. */

/** The stages that run unless the spec says `false`. */
const USUAL = ["optimize", "verify"];
/** A name in place of one of these sections stands for the section with only this key. */
/** @type {Record<string, string>} */
const SHORT_FORMS = { target: "extends", order: "by" };
/** @type {Record<string, Json>} */
const STARTS = { order: { by: "stable" }, benchmark: true };
const SAMPLE_ENGINES = [{ name: "npu", ops: ["Conv", "MatMul", "Gemm", "Add", "Mul", "Relu"] }, { name: "cpu" }];
/** @type {Record<string, Json>} */
const MODE_STARTS = { engine: { engines: SAMPLE_ENGINES }, stages: { count: 2 } };
/** The keys of a target that say how to reach it. All others say what it is. */
const TARGET_OPTIONS = ["approximate", "precision"];

export const EXAMPLE_SPEC = { partition: { by: "engine", engines: SAMPLE_ENGINES }, streams: { count: 2 }, memory: {} };

/** The spec can be typed as text, so any value may have the wrong type. @returns {Record<string, any>} */
export const asObject = (/** @type {any} */ value) => (value?.constructor === Object ? value : {});

const isEmpty = (/** @type {Json} */ value) => Object.keys(value).length === 0;

export class Draft {
  /** The text that was typed for the spec, with its fault, for as long as it cannot be read. */
  unread = /** @type {{text: string, fault: string} | null} */ (null);
  #setAside = new Map();

  /** @param {Record<string, any>} spec */
  constructor(spec) {
    this.spec = spec;
  }

  get text() {
    return this.unread?.text ?? JSON.stringify(this.spec, null, 2);
  }

  set text(text) {
    try {
      const spec = JSON.parse(text.trim() || "{}");
      if (spec?.constructor !== Object) throw new Error("it is not an object");
      [this.spec, this.unread] = [spec, null];
    } catch (error) {
      this.unread = { text, fault: /** @type {Error} */ (error).message };
    }
  }

  /** @param {Path} path */
  get([top, ...rest]) {
    const value = this.spec[top];
    const expanded = typeof value === "string" && top in SHORT_FORMS ? { [SHORT_FORMS[top]]: value } : value;
    return rest.reduce((holder, key) => holder?.[key], expanded);
  }

  /** @param {Path} path @param {any} value Undefined brings back the default. */
  set([top, ...rest], value) {
    let next = rest.length ? withValue(this.get([top]), rest, value) : value;
    if (rest.length && USUAL.includes(String(top)) && isEmpty(next)) next = undefined;
    if (top === "benchmark" && rest.length && isEmpty(next)) next = true;
    if (top === "target" && next?.extends && Object.keys(next).length === 1) next = next.extends;
    this.spec = withValue(this.spec, [top], next);
    if (top === "target" || (top === "partition" && !rest.length)) this.#suitEngines();
  }

  /** The sample engines stand in for a target, and give way to one. Engines that the user has edited stay. */
  #suitEngines() {
    if (!this.runs("partition") || (this.get(["partition", "by"]) ?? "engine") !== "engine") return;
    const engines = this.get(["partition", "engines"]);
    if (engines?.length && JSON.stringify(engines) !== JSON.stringify(SAMPLE_ENGINES)) return;
    this.spec = withValue(this.spec, ["partition"], withValue({ ...this.spec.partition, by: "engine" }, ["engines"], this.runs("target") ? undefined : SAMPLE_ENGINES));
  }

  /** Whether the target has conditions that are not those of a built-in one. */
  get hasOwnTarget() {
    return Object.keys(asObject(this.spec.target)).some((key) => key !== "extends" && !TARGET_OPTIONS.includes(key));
  }

  /** Replaces the whole target, but for the options that are set. @param {Record<string, Json>} conditions */
  chooseTarget(conditions) {
    const given = Object.entries(asObject(this.spec.target ?? this.#setAside.get("target")));
    this.set(["target"], { ...Object.fromEntries(given.filter(([key]) => TARGET_OPTIONS.includes(key))), ...conditions });
  }

  /** Unlike switching the target off, this does not set it aside. */
  removeTarget() {
    this.#setAside.delete("target");
    this.set(["target"], undefined);
  }

  /** @param {string} stage */
  runs(stage) {
    return USUAL.includes(stage) ? this.spec[stage] !== false : Boolean(this.spec[stage]);
  }

  /** @param {string} stage @param {boolean} on */
  turn(stage, on) {
    if (on === this.runs(stage)) return;
    if (!on) this.#setAside.set(stage, this.spec[stage]);
    if (USUAL.includes(stage)) this.set([stage], on && this.#setAside.get(stage));
    else this.set([stage], on ? (this.#setAside.get(stage) ?? this.#start(stage)) : undefined);
  }

  /** The service refuses a key that does not suit the partition's mode, so each mode keeps its own. @param {string} by */
  partitionBy(by) {
    this.#setAside.set(`partition by ${this.get(["partition", "by"]) ?? "engine"}`, this.spec.partition);
    this.set(["partition"], this.#setAside.get(`partition by ${by}`) ?? this.#start("partition", by));
  }

  /** @param {string} stage */
  #start(stage, by = "engine") {
    return stage === "partition" ? { by, ...MODE_STARTS[by] } : (STARTS[stage] ?? {});
  }
}

/** Returns a copy of the holder with the value at the path. Objects on the way that become empty are left out. @returns {Json} @param {Json} holder @param {Json} value */
function withValue(holder, /** @type {Path} */ [key, ...rest], value) {
  const inner = rest.length ? withValue(holder?.[key], rest, value) : value;
  if (Array.isArray(holder) && typeof key === "number") return holder.with(key, inner);
  const copy = { ...asObject(holder), [key]: inner };
  if (inner === undefined || (rest.length && isEmpty(inner))) delete copy[key];
  return copy;
}

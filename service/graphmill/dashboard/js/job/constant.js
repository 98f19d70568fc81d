/** The values of a constant, in the panel. */
import { h } from "../dom.js";
import { count, share } from "../format.js";
import { facts } from "../widgets.js";

/** A constant of at most this many elements is shown at once. A larger one is read when the user opens it. */
const SHOWN_AT_ONCE = 64;

const short = (/** @type {number} */ value) => String(Number.isInteger(value) && Math.abs(value) < 1e9 ? value : Number(value.toPrecision(4)));

/**
 * @param {JobData} data
 * @param {string} side
 * @param {{name: string, producer?: string | null, shape?: any[] | null}} tensor
 * @param {string} [reader] A node that reads it.
 * @returns {View}
 */
export function constantView(data, side, { name, producer, shape }, reader) {
  const content = () => answer(data.ask(side, "constant", { name: producer ?? name, reader }));
  if (shape && shape.reduce((product, dim) => product * dim, 1) <= SHOWN_AT_ONCE) return content();
  return (memory) => {
    const ontoggle = (/** @type {any} */ event) => Object.assign(memory, { open: event.target.open });
    return h("details", { ontoggle }, h("summary", "Values"), memory.open && content());
  };
}

/** @param {{value?: Api<"Constant">, error?: Error}} loading */
function answer({ value: constant, error }) {
  if (!constant) return error ? h("p.muted", error.message) : h("progress.late");
  if (constant.unavailable) return h("p.muted", `No values: ${constant.unavailable}.`);
  return h(".stack.tight", constant.statistics && statistics(constant.statistics), h("pre.values", { tabIndex: 0 }, valuesText(constant)));
}

/** A whole tensor has a line for each row. @param {Api<"Constant">} constant */
function valuesText({ values, dtype, shape, elements }) {
  const items = dtype === "string" ? values.map((text) => JSON.stringify(text)) : values;
  if (elements && items.length < elements) return `${items.join(", ")}, … and ${count(elements - items.length)} more`;
  if (!shape?.length) return items[0];
  const last = Number(shape.at(-1));
  const width = last > 1 ? last : items.length;
  const rows = Map.groupBy(items, (_, at) => Math.floor(at / width));
  return [...rows.values()].map((row) => `[${row.join(", ")}]`).join("\n") || "[]";
}

/** @param {Api<"Statistics">} found */
function statistics({ min, max, zero_share, nans, infinities, histogram }) {
  const tallest = Math.max(...histogram);
  const bin = (/** @type {number} */ total) => h("span", { title: count(total), "--share": total ? `max(1px, ${(100 * total) / tallest}%)` : "0" });
  return [
    histogram.length > 1 && h(".histogram", { role: "img", ariaLabel: "Histogram" }, histogram.map(bin)),
    facts([
      min !== null && max !== null && ["Range", `${short(min)} to ${short(max)}`],
      ["Zeros", share(zero_share)],
      nans > 0 && ["NaN", count(nans)],
      infinities > 0 && ["Infinite", count(infinities)],
    ]),
  ];
}

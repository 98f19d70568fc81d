const whole = new Intl.NumberFormat("en-US");
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

export const count = (/** @type {number} */ value) => whole.format(value);
export const plural = (/** @type {number} */ value, /** @type {string} */ noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  while (Math.abs(value) >= 999.5 && unit < units.length - 1) [value, unit] = [value / step, unit + 1];
  return `${rounded.format(value)} ${units[unit]}`.trim();
}

export const bytes = (/** @type {number} */ value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const large = (/** @type {number} */ value) => scaled(value, 1000, ["", "k", "M", "G", "T", "P"]);
export const micros = (/** @type {number} */ value) => scaled(value, 1000, ["µs", "ms", "s"]);
export const seconds = (/** @type {number} */ value) =>
  value < 120 ? micros(value * 1e6) : `${Math.floor(value / 60)} min ${Math.floor(value % 60)} s`;
export const share = (/** @type {number} */ value) => `${rounded.format(100 * value)}%`;
/** With enough digits to tell it from 1. @param {number} value */
export const cosine = (value) => value.toFixed(value >= 1 ? 4 : Math.max(4, Math.min(8, 1 - Math.floor(Math.log10(1 - value)))));
export const ratio = (/** @type {number} */ value, /** @type {number} */ base) => (base ? `${(value / base).toFixed(2)}×` : "–");

export function change(/** @type {number} */ before, /** @type {number} */ after) {
  if (before === after) return "unchanged";
  const sign = after < before ? "−" : "+";
  const percent = (100 * Math.abs(after - before)) / before;
  if (!before) return "more";
  if (percent < 0.05) return after < before ? "slightly less" : "slightly more";
  return `${sign}${percent.toFixed(percent < 10 || (percent > 99 && percent < 100) ? 1 : 0)}%`;
}

export function ago(/** @type {string} */ time) {
  const elapsed = (Date.now() - Date.parse(time)) / 1000;
  if (elapsed < 60) return "just now";
  if (elapsed < 3600) return `${Math.floor(elapsed / 60)} min ago`;
  if (elapsed < 86400) return `${Math.floor(elapsed / 3600)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const dimsText = (/** @type {(number | string | null)[]} */ shape) => shape.map((dim) => (dim === null || dim === -1 ? "?" : dim)).join(", ");

export const tensorType = (/** @type {{dtype: string | null, shape: (number | string | null)[] | null}} */ { dtype, shape }) => `${dtype ?? "?"}${shape ? `[${dimsText(shape)}]` : ""}`;

/** A name at the start, such as a rule's, keeps its letter case. @param {string} text */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*[ ,:])/, (first) => first.toUpperCase()).replace(/[.?]?$/, (end) => end || ".");

export const inputSizes = (/** @type {Record<string, number[]>} */ shapes) => Object.entries(shapes).map(([name, dims]) => `${name} [${dims.join(", ")}]`).join(", ");

/** `sync_us` as "Sync (µs)". @param {string} key */
export function words(key) {
  const text = key.replaceAll("_", " ").replace(/ us$/, " (µs)");
  return text[0].toUpperCase() + text.slice(1);
}

/** Whether no input has one shape in one place, and another in the other. @param {Record<string, number[]>} a @param {Record<string, number[]>} b */
export const haveSameSizes = (a, b) => Object.entries(a).every(([name, dims]) => !Object.hasOwn(b, name) || String(b[name]) === String(dims));

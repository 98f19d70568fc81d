/** A scatter plot whose points are links, so that the keyboard and screen readers reach them. */
import { h } from "./dom.js";

/**
 * @typedef {{title: string, ticks: number[], text: (value: number) => string, share: (value: number) => number}} Axis
 * @typedef {object} Dot
 * @property {number} x
 * @property {number} y
 * @property {number} series
 * @property {string} href
 * @property {string} title
 * @property {string} [text] Is written beside the point.
 * @property {string} [style] Classes: `selected`, `hollow` or `failed`.
 * @property {number[]} [range] The interval of `y`.
 * @property {boolean} [download]
 */

const MOST_TICKS = 6;
const SMALLEST_DECADE = -12;

/** Round steps that span the values. `base` is the number whose powers are round. @param {string} title @param {number[]} values @param {Axis["text"]} text @returns {Axis} */
export function linearAxis(title, values, text, base = 10) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const least = (high - low || Math.abs(high) || MOST_TICKS) / MOST_TICKS;
  const power = base ** Math.floor(Math.log(least) / Math.log(base));
  const step = power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const ticks = Array.from({ length: Math.max(last - first, 1) + 1 }, (_, at) => (first + at) * step);
  return { title, ticks, text, share: (value) => (value - ticks[0]) / (step * (ticks.length - 1)) };
}

/** Powers of ten. Zero lies on the lower edge. @param {string} title @param {number[]} values @param {Axis["text"]} text @returns {Axis} */
export function logarithmicAxis(title, values, text) {
  const decade = (/** @type {number} */ value) => Math.max(Math.log10(value), SMALLEST_DECADE);
  const decades = values.filter((value) => value > 0).map(decade);
  const top = Math.ceil(Math.max(...decades, SMALLEST_DECADE));
  const bottom = Math.floor(Math.min(...decades, top)) - 1;
  const ticks = Array.from({ length: top - bottom + 1 }, (_, at) => (at ? 10 ** (bottom + at) : 0));
  return { title, ticks, text, share: (value) => (value > 0 ? (decade(value) - bottom) / (top - bottom) : 0) };
}

/** @param {Axis} across @param {Axis} up @param {Dot[]} dots @param {number | null} [limit] A value on the vertical axis, drawn as a dashed line. */
export function plot(across, up, dots, limit) {
  const [left, bottom] = [across, up].map((axis) => (/** @type {number} */ value) => `${100 * axis.share(value)}%`);
  function dot(/** @type {Dot} */ { x, y, series, href, title, text, style, range, download }) {
    const place = { "--x": left(x), "--colour": `var(--series-${series % 8})` };
    return [
      range && h("span.whisker", { ...place, "--y": bottom(range[0]), "--top": bottom(range[1]) }),
      h(style ? `a.dot.${style}` : "a.dot", { ...place, "--y": bottom(y), href, title, ariaLabel: title, download: download ? "" : null }, text && h("span", text)),
    ];
  }
  return h(
    ".body.scatter",
    h("p.muted", up.title),
    h(
      ".plot",
      up.ticks.map((tick) => h(".level", { "--y": bottom(tick) }, h("span", up.text(tick)))),
      across.ticks.map((tick) => h("span.tick", { "--x": left(tick) }, across.text(tick))),
      limit != null && h(".level.limit", { "--y": bottom(limit) }, h("span", "limit")),
      dots.map(dot),
    ),
    h("p.muted.number", across.title),
  );
}

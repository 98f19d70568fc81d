/** @import { Properties, Views } from "./dom.js" */
import { byId, h } from "./dom.js";
import { count } from "./format.js";

/** @param {View} text @param {(event: Event) => unknown} onclick @param {Properties} properties */
export const button = (text, onclick, selector = "", properties = {}) =>
  h(`button${selector}`, { type: "button", onclick, ...properties }, text);

/** A small button that closes or removes something. A double click on a control with the class `once` counts as one. @param {string} ariaLabel @param {() => unknown} onclick */
export const cross = (ariaLabel, onclick) => button("✕", onclick, ".quiet.small.once", { ariaLabel, title: ariaLabel });

/** @param {View} title @param {View} note @param {Views} content */
export const card = (title, note, ...content) =>
  h("section.card", h("header", h("h2", title), note && h("span.muted", note)), content);

/** @param {string} tone One of good, warn, bad, busy and idle. @param {View} title @param {Views} lines */
export const notice = (tone, title, ...lines) =>
  h(`.notice.${tone}`, h("h2", title), lines.map((line) => line && h("div", line)));

/** @param {View} title @param {Views} content */
export const empty = (title, ...content) => h(".empty", title && h("h2", title), content);

/** Stands in for a page that cannot be shown. @param {Error & {status?: number}} error */
export const failure = (error) =>
  empty(error.status === 404 ? "Not found" : "Something went wrong", h("p", error.message), button("Try again", () => location.reload()));

/** Backticks in the service's descriptions mark code. */
export const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

/** @param {number} series */
export const swatch = (series) => h("span.swatch", { "--colour": `var(--series-${series % 8})` });

/** @param {number} share @param {string} colour The name of a CSS variable. */
export const bar = (share, colour) => h("span.bar", { "--share": `${100 * share}%`, "--colour": `var(${colour})` });

/** @param {View} label @param {View} value @param {View} note */
export const figure = (label, value, note) => h(".figure", h("span", label), h("strong", value), h("span", note));

/** @param {any[]} pairs Each is [name, value], or false to leave it out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.map((pair) => pair && pair[1] != null && [h("dt", pair[0]), h("dd", pair[1])]));

/** @param {View} title @param {Views} content */
export const section = (title, ...content) => h("section", h("h3", title), content);

/** @typedef {(string | number)[][]} Options Each is [value, text]. */

/** @param {Options} options @param {string | number} value @param {(value: string) => unknown} onchange @param {Properties} properties */
export function select(options, value, onchange, properties = {}) {
  const choices = options.map(([value, text]) => h("option", { key: value, value }, text));
  return h("select", { value, onchange: (/** @type {FieldEvent} */ { target }) => onchange(target.value), ...properties }, choices);
}

/** @param {string} label @param {Options} options @param {string} value @param {(value: string) => unknown} onchange */
export function segments(label, options, value, onchange) {
  const choices = options.map(([option, text]) => button(text, () => onchange(String(option)), "", { "aria-pressed": option === value }));
  return h(".segments", { role: "group", "aria-label": label }, choices);
}

/** It applies its text on Enter, and at once when it is emptied, since its own × makes no change event. @param {string} ariaLabel @param {string} placeholder @param {string} value @param {(text: string) => unknown} apply */
export function searchField(ariaLabel, placeholder, value, apply) {
  const onchange = (/** @type {FieldEvent} */ { target }) => apply(target.value.trim());
  const oninput = (/** @type {FieldEvent} */ { target }) => value && !target.value && apply("");
  return h("input", { type: "search", ariaLabel, placeholder, size: 28, value, onchange, oninput });
}

const PAGE = 100;

/**
 * A long table grows on request, so that it opens at once.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} [keyOf] For rows that come and go.
 * @returns {View}
 */
export const table = (columns, rows, keyOf) => (memory) => {
  const shown = memory.shown ?? PAGE;
  const line = (/** @type {Row} */ row) => h("tr", { key: keyOf?.(row) }, columns.map(([, cell, style = ""]) => h(`td${style}`, [cell(row)])));
  const more = button(`Show more (${count(rows.length - shown)} left)`, () => Object.assign(memory, { shown: 2 * shown }), ".quiet.small");
  return h(
    "table",
    h("thead", h("tr", columns.map(([heading, , style = ""]) => h(`th${style}`, heading)))),
    h("tbody", rows.slice(0, shown).map(line)),
    rows.length > shown && h("tfoot", h("tr", h("td", { colSpan: columns.length }, more))),
  );
};

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const element = byId("toast");
  element.textContent = text;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => Object.assign(element, { hidden: true }), 2000 + 50 * text.length);
}

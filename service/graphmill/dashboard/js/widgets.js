import { fill, h } from "./dom.js";
import { count } from "./format.js";

export const button = (text, onclick, selector = "", properties = {}) =>
  h(`button${selector}`, { type: "button", onclick, ...properties }, text);

export const card = (title, note, ...content) =>
  h("section.card", h("header", h("h2", title), note && h("span.muted", note)), content);

export const notice = (tone, title, ...lines) =>
  h(`.notice.${tone}`, h("h2", title), lines.map((line) => line && h("p", line)));

export const empty = (title, ...content) => h(".empty", title && h("h2", title), content);

export const swatch = (series) => h("span.swatch", { "--colour": `var(--series-${series % 8})` });

export const bar = (share, colour) => h("span.bar", { "--share": `${100 * share}%`, "--colour": `var(${colour})` });

export const figure = (label, value, note) => h(".figure", h("span", label), h("strong", value), h("span", note));

export const facts = (pairs) =>
  h("dl.facts", pairs.filter((pair) => pair && pair[1] != null).map(([name, value]) => [h("dt", name), h("dd", value)]));

export const section = (title, ...content) => h("section", h("h3", title), content);

export function select(options, value, onchange, properties = {}) {
  const choices = options.map(([value, text]) => h("option", { value }, text));
  return h("select", { value, onchange: (event) => onchange(event.target.value), ...properties }, choices);
}

export function segments(label, options, value, onchange) {
  const choice = ([option, text]) =>
    button(text, () => onchange(option), "", { "aria-pressed": option === value, "data-key": `${label} ${option}` });
  return h(".segments", { role: "group", "aria-label": label }, options.map(choice));
}

const PAGE = 100;

/** A column is [heading, cell of a row, class]. Long tables grow on request, so that they open at once. */
export function table(columns, rows) {
  const body = h("tbody");
  const line = (row) => h("tr", columns.map(([, cell, style = ""]) => h(`td${style}`, [cell(row)])));
  const foot = h("tfoot");
  function grow() {
    const shown = body.children.length;
    body.append(...rows.slice(shown, shown + Math.max(PAGE, shown)).map(line));
    const left = rows.length - body.children.length;
    const more = button(`Show more (${count(left)} left)`, grow, ".quiet.small");
    fill(foot, left > 0 && h("tr", h("td", { colSpan: columns.length }, more)));
  }
  grow();
  return h("table", h("thead", h("tr", columns.map(([heading, , style = ""]) => h(`th${style}`, heading)))), body, foot);
}

let toastTimer;
export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 2000 + 50 * text.length);
}

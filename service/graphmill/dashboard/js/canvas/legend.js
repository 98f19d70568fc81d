import { h } from "../dom.js";
import { swatch } from "../widgets.js";

const SHOWN = 16;

/** @param {any[][]} entries Each is [series, text], or [view, text] for a sign that is not a colour. @param {string} [hint] */
export function legend(entries, hint) {
  const entry = (/** @type {any[]} */ [sign, text]) => h("span", typeof sign === "number" ? swatch(sign) : sign, text);
  const more = entries.length > SHOWN && h("span", `${entries.length - SHOWN} more`);
  return h(".legend", entries.slice(0, SHOWN).map(entry), more, h("span.hint", hint));
}

export function edgeSigns({ edges }) {
  return [
    edges.some((edge) => edge.control) && [h("span.dashes"), "control edge"],
    edges.some((edge) => !edge.bends) && [h("strong", "+n"), "long edges, shown on selection"],
  ].filter(Boolean);
}

import { h } from "../dom.js";
import { swatch } from "../widgets.js";

const SHOWN = 16;

/** @param {(LegendEntry | false)[]} entries @param {string} [hint] */
export function legend(entries, hint) {
  const entry = (/** @type {LegendEntry} */ [sign, text]) => h("span", typeof sign === "number" ? swatch(sign) : sign, text);
  const given = entries.filter((entry) => entry !== false);
  const more = given.length > SHOWN && h("span", `${given.length - SHOWN} more`);
  return h(".legend", given.slice(0, SHOWN).map(entry), more, h("span.hint", hint));
}

/** @returns {(LegendEntry | false)[]} */
export function edgeSigns(/** @type {LayoutView} */ { edges }) {
  return [
    edges.some((edge) => edge.control) && [h("span.dashes"), "control edge"],
    edges.some((edge) => !edge.bends) && [h("strong", "+n"), "long edges, shown on selection"],
  ];
}

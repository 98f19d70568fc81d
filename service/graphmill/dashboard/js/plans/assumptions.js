/** What a plan's figures rest on: the input sizes, and where the nodes' costs came from. */
import { h } from "../dom.js";
import { inputSizes, plural, sentence, share } from "../format.js";

/** @type {Record<string, string>} */
const SOURCES = { profile: "from the profile", cost_us: "from the graph", measured: "measured", roofline: "estimated", from_weights: "computed once from weights" };
const GOOD_MATCH = 0.8;

/**
 * The strip above a plan's picture.
 * @param {JobReport} report
 * @param {{input_shapes?: Record<string, number[]>, notes?: string[]}} plan
 * @param {Api<"CostReport"> | null} [costs]
 * @param {string | false} [remark]
 */
export function assumptions(report, plan, costs, remark) {
  const sizes = inputSizes(plan.input_shapes ?? {});
  // A measured plan may have guessed other sizes than the rest, and then each guess has its own warning.
  const namesOwnSize = (/** @type {string} */ message) => Object.entries(plan.input_shapes ?? {}).some(([name, dims]) => message.includes(inputSizes({ [name]: dims })));
  const warnings = (report.warnings ?? []).filter(({ code, message }) => (code === "size_guessed" ? namesOwnSize(message) : code.startsWith("size_")));
  const lines = [
    sizes && h("p", "The figures hold for these input sizes: ", h("code", sizes)),
    ...warnings.map(({ code, message }) => h("p.caution", code === "size_guessed" && h("strong", "Guessed: "), sentence(message))),
    costs && h("p", costSources(costs), costs.cpu && ` Measured on ${costs.cpu}.`),
    costs?.profile && h(matchesFew(costs.profile) ? "p.caution" : "p", profileMatch(costs.profile)),
    remark && h("p", remark),
    !!plan.notes?.length && h("details", h("summary", plural(plan.notes.length, "note")), plan.notes.map((note) => h("p", sentence(note)))),
  ];
  return lines.some(Boolean) && h(".assumptions", lines);
}

function costSources(/** @type {Api<"CostReport">} */ { sources, unsized_nodes }) {
  const used = Object.entries(sources).filter(([, nodes]) => nodes);
  const unsized = unsized_nodes > 0 ? ` The estimate is too low for ${plural(unsized_nodes, "node")} of unknown size.` : "";
  return `Costs: ${used.map(([source, nodes]) => `${plural(nodes, "node")} ${SOURCES[source] ?? source}`).join(", ")}.${unsized}`;
}

/** @param {{share: number}} profile */
export const matchesFew = (profile) => profile.share < GOOD_MATCH;

/** @param {{share: number, matched_nodes: number, unused_names: number}} profile */
export function profileMatch(profile) {
  const unused = profile.unused_names > 0 ? `, and has ${plural(profile.unused_names, "name")} that no node has` : "";
  const advice = matchesFew(profile) ? " Profile this job's result, whose nodes have the right names." : "";
  return `The profile matches ${share(profile.share)} of the nodes${unused}.${advice}`;
}

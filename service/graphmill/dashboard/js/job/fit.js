/** What keeps a result from fitting its target, and what was approximated so that it fits. */
import { h } from "../dom.js";
import { count, plural, sentence } from "../format.js";
import { href } from "../router.js";
import { card, notice, prose, table } from "../widgets.js";

const MOST_OPS = 6;

/** @param {Job} job @param {string} tab @param {string} text @param {QueryValues} [query] */
const tabLink = (job, tab, text, query) => h("a", { href: href(`jobs/${job.id}/${tab}`, query) }, text);

/** @param {Job} job @param {Api<"TargetReport">} target @param {boolean} isPartitioned */
export function fitCards(job, { fits, unsupported, approximations }, isPartitioned) {
  const approximated = [...Map.groupBy(approximations, (use) => use.description)].map(
    ([description, uses]) => ["Approximated in ", plural(uses.length, "place"), ": ", prose(sentence(description))],
  );
  const approximation = approximated.length > 0 && notice("idle", "Approximations", ...approximated);
  if (fits) return approximation;
  const advice = [
    unsupported.some((row) => row.help) && "Choose “Run again” and make the changes below. ",
    isPartitioned ? ["The ", tabLink(job, "partitions", "partition"), " says where each node runs. "] : "With Partition on, what does not fit is left to the CPU. ",
    tabLink(job, "graph", "Show it in the graph", { colour: "target", node: unsupported[0]?.node }),
  ];
  return [unsupported.length > 0 && card("What does not fit", advice, h(".scroll", misfits(job, unsupported))), approximation];
}

/** Nodes share a row if one change helps them all, or else if they have the same op. @param {Job} job @param {Api<"Unsupported">[]} unsupported */
function misfits(job, unsupported) {
  const groups = [...Map.groupBy(unsupported, ({ node, op, help, reason }) => (node ? (help ?? op) : reason)).values()];
  function ops(/** @type {Api<"Unsupported">[]} */ rows) {
    const examples = [...Map.groupBy(rows, (row) => row.op).values()].map(([first]) => first);
    const link = (/** @type {Api<"Unsupported">} */ { op, node }, /** @type {number} */ at) => [at > 0 && ", ", tabLink(job, "graph", op, { colour: "target", node })];
    return [examples.slice(0, MOST_OPS).map(link), examples.length > MOST_OPS && ` and ${examples.length - MOST_OPS} more`];
  }
  /** @type {Column<Api<"Unsupported">[]>[]} */
  const columns = [
    ["Op", (rows) => (rows[0].node ? ops(rows) : "The model")],
    ["Nodes", (rows) => rows[0].node && count(rows.length), ".number"],
    ["Why", (rows) => [rows.some(({ reason }) => reason !== rows[0].reason) && "For example: ", prose(rows[0].reason)], ".breaks"],
    ["What helps", ([first]) => first.help && prose(sentence(first.help))],
  ];
  return table(columns, groups);
}

import { artifactPath } from "../api.js";
import { h } from "../dom.js";
import { bytes, change, count, haveSameSizes, inputSizes, large, plural, seconds, sentence } from "../format.js";
import { matchesFew, profileMatch } from "../plans/assumptions.js";
import { href } from "../router.js";
import { bar, card, figure, notice, prose, table } from "../widgets.js";
import { accuracyCard, alternativesCard, changedCard } from "./accuracy.js";
import { fitCards } from "./fit.js";
import { gateCard } from "./gate.js";
import { jobFacts } from "./unfinished.js";
import { lossyPart, verdict } from "./verdict.js";

const MOST_REASONS = 10;
/** @type {Record<string, string[]>} */
const VERDICTS = {
  passed: ["good", "✓ Verification passed"],
  inconclusive: ["warn", "? Verification was inconclusive"],
  skipped: ["idle", "– Not verified"],
};
/** @type {Record<string, string>} */
const FILES = {
  "model.onnx": "The optimized model",
  "model.onnx.data": "Its weights: keep them beside it",
  "graph.json": "The optimized graph",
  "report.json": "All of this, for programs",
  "rewrites.json": "What became of each node",
  "partitioned.onnx": "One model that calls each part",
  "partitioned.json": "One graph that calls each part",
  "trace.json": "The timeline, for Perfetto",
  "ort_streams.json": "The streams, for ONNX Runtime",
};

/** @type {Tab} */
export const resultTab = (data) => () => {
  const { job, report } = data;
  const { optimize, verification, partition, target, compress } = report;
  const lossy = lossyPart(report);
  const beforeCompression = report.compress?.status === "compressed" ? ", before compression" : "";
  const stages = Object.entries(report.seconds ?? {}).map(([stage, time]) => `${stage} ${seconds(time)}`);
  const checks = h(
    ".verdicts",
    verified(verification, beforeCompression),
    partition?.verification && partition.verification.status !== verification.status && verified(partition.verification, " for the parts"),
    warnings(report),
  );
  const isDoubtful = Boolean(report.warnings?.length) || [verification, partition?.verification].some((one) => one?.status === "inconclusive");
  return h(
    ".sheet.stack",
    verdict(report),
    isDoubtful && checks,
    report.gate && gateCard(job, report.gate),
    target && fitCards(job, target, Boolean(partition)),
    lossy && changedCard(lossy),
    modelCards(report),
    compress && alternativesCard(job, compress),
    lossy && accuracyCard(lossy, lossy === compress ? forms(job, compress) : "In real float16"),
    !isDoubtful && checks,
    profileFit(job, report),
    optimize && sizes(optimize, optimize.lossless ? "" : beforeCompression),
    h(
      ".columns",
      Boolean(optimize || report.state?.races.length) && h(".stack", optimize && rules(data, optimize), races(job, report.state)),
      h(".stack", downloads(job), optimize && ops(optimize), jobFacts(job, [["Format", report.format], ["Stages", stages.join(", ")]])),
    ),
  );
};

/** Each model of a folder, folded away but for its name. @param {JobReport} folder */
function modelCards({ models, compress }) {
  function model(/** @type {[string, JobReport]} */ [name, report]) {
    const [lossy, misfits] = [lossyPart(report), report.target?.unsupported ?? []];
    const reasons = [...new Set(misfits.map(({ op, reason }) => `${op || "The model"}: ${reason}`))].slice(0, MOST_REASONS);
    const title = h("summary", h("code", name), misfits.length > 0 && [" ", h("span.badge.bad", "does not fit")]);
    // Models that were compressed together have no `compress` of their own, so their own verdicts would be too kind.
    const isShared = compress?.status === "compressed" && !lossy;
    const own = isShared ? report.optimize && sizes(report.optimize, "") : verdict(report);
    return h("details", title, h(".stack", own, reasons.length > 0 && notice("bad", "What does not fit", ...reasons.map((reason) => prose(reason))), lossy && [changedCard(lossy), accuracyCard(lossy, null)]));
  }
  return models && card("Models", null, h(".body.stack.tight.models", Object.entries(models).map(model)));
}

function forms(/** @type {Job} */ job, /** @type {Api<"CompressReport">} */ { layers }) {
  const counts = [...Map.groupBy(layers, (layer) => layer.form)].map(([form, found]) => `${count(found.length)} ${form}`);
  return [`Layers: ${counts.join(", ")}. `, h("a", { href: href(`jobs/${job.id}/compression`) }, "See each layer's form, and why")];
}

function verified(/** @type {Api<"VerificationReport">} */ { status, reason, runs = [], max_error }, subject = "") {
  const [tone, title] = VERDICTS[status] ?? ["idle", status];
  const agreed = status === "passed" && "The result's outputs agree with the original's.";
  const difference = max_error == null ? "" : `; the largest difference was ${max_error === 0 ? 0 : max_error.toExponential(1)}`;
  const compared = runs.length > 0 && h("details", h("summary", `Compared in ${plural(runs.length, "run")}${difference}`), runs.map((run) => h("p.mono", inputSizes(run) || "no inputs")));
  return notice(tone, title + subject, reason ? prose(sentence(reason)) : agreed, compared);
}

function warnings(/** @type {JobReport} */ report) {
  const lines = report.warnings?.map(({ code, message }) => [prose(sentence(message)), " ", h("code.muted", code)]) ?? [];
  return lines.length > 0 && notice("warn", plural(lines.length, "warning"), ...lines);
}

function profileFit(/** @type {Job} */ job, /** @type {JobReport} */ { streams, partition }) {
  const match = (streams ?? partition?.stages)?.costs?.profile;
  if (match) return notice(matchesFew(match) ? "warn" : "idle", "Profile", profileMatch(match));
  return job.has_profile && notice("warn", "The profile was not used", "Only a stream plan and a partition into stages read a profile.");
}

function sizes(/** @type {Api<"OptimizeReport">} */ { nodes_before, nodes_after, before, after }, /** @type {string} */ beforeCompression) {
  /** @param {string} label @param {(value: number) => string} format @param {number} from @param {number} to */
  const pair = (label, format, from, to, note = "") => figure(label, `${format(from)} → ${format(to)}`, change(from, to) + note);
  return h(
    ".card.figures",
    pair("Nodes", count, nodes_before, nodes_after, beforeCompression),
    before && after && [
      pair("Parameters", large, before.parameters, after.parameters),
      pair("Weight bytes", bytes, before.bytes, after.bytes, beforeCompression),
      before.flops + after.flops > 0 && flops(before, after),
    ],
  );
}

/** FLOPs depend on the inputs' sizes, so they are compared only at the same ones. @param {Api<"GraphStats">} before @param {Api<"GraphStats">} after */
function flops(before, after) {
  const [from, to] = [before.input_shapes ?? {}, after.input_shapes ?? {}];
  const isAlike = haveSameSizes(from, to);
  const sizes = isAlike ? inputSizes(to) : `${inputSizes(from)} → ${inputSizes(to)}`;
  const notes = [isAlike ? change(before.flops, after.flops) : "at other sizes", after.unsized_nodes && `without ${plural(after.unsized_nodes, "unsized node")}`];
  return figure("FLOPs, estimated", `${large(before.flops)} → ${large(after.flops)}`, [notes.filter(Boolean).join(", "), sizes && h(".clip", { title: sizes }, `at ${sizes}`)]);
}

function ops(/** @type {Api<"OptimizeReport">} */ { before, after }) {
  if (!before || !after) return null;
  const [had, has] = [new Map(Object.entries(before.ops)), new Map(Object.entries(after.ops))];
  const rows = [...new Set([...had.keys(), ...has.keys()])].map((op) => ({ op, from: had.get(op) ?? 0, to: has.get(op) ?? 0 }));
  rows.sort((a, b) => Math.abs(b.to - b.from) - Math.abs(a.to - a.from) || b.to - a.to);
  const most = Math.max(...rows.map((row) => Math.max(row.from, row.to)));
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    ["Op", (row) => row.op],
    ["Before", (row) => count(row.from), ".number"],
    ["After", (row) => count(row.to), ".number"],
    ["Change", ({ from, to }) => from !== to && `${to < from ? "−" : "+"}${count(Math.abs(to - from))}`, ".number"],
    ["", (row) => [bar(row.from / most, "--line-strong"), bar(row.to / most, "--series-0")], ".bars"],
  ];
  return card("Ops", `${had.size} kinds before, ${has.size} after`, h(".scroll", { tabIndex: 0 }, table(columns, rows)));
}

function rules(/** @type {JobData} */ data, /** @type {Api<"OptimizeReport">} */ optimize) {
  const rows = Object.entries(optimize.rules).sort((a, b) => b[1] - a[1]);
  if (!rows.length) return card("Rules", null, h("p.body.muted", "No rule found anything to change."));
  // The table is whole without descriptions, so a failure to get them is not shown.
  const descriptions = new Map(data.fetch("v1/passes").value?.items.map((/** @type {Api<"ListedRule">} */ rule) => [rule.name, rule.description]));
  const examples = new Map(Object.entries(optimize.changed_nodes ?? {}).map(([node, rule]) => [rule, node]));
  const name = (/** @type {string} */ rule) =>
    examples.has(rule) ? h("a.mono", { href: href(`jobs/${data.job.id}/graph`, { colour: "rule", node: examples.get(rule) }) }, rule) : h("code", rule);
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    ["Rule", ([rule]) => [name(rule), h(".muted", prose(descriptions.get(rule)))]],
    ["Fired", ([, times]) => count(times), ".number"],
  ];
  return card("Rules that fired", null, table(columns, rows));
}

function races(/** @type {Job} */ job, /** @type {JobReport["state"]} */ state) {
  if (!state?.races.length) return null;
  const link = (/** @type {string} */ node) => h("a.mono", { href: href(`jobs/${job.id}/graph`, { node }) }, node);
  /** @type {Column<Api<"Race">>[]} */
  const columns = [
    ["Variable", (race) => link(race.variable)],
    ["Write", (race) => link(race.write)],
    ["Not ordered with", (race) => [link(race.other), h("span.muted", ` (${race.kind})`)]],
  ];
  const note = `${state.complete ? "" : "At least "}${plural(state.races.length, "pair")} whose outcome depends on which runs first`;
  return card("Unordered accesses", note, h(".scroll", table(columns, state.races)));
}

function downloads(/** @type {Job} */ job) {
  const names = job.artifacts.toSorted((a, b) => Number(a.includes("/")) - Number(b.includes("/")));
  /** @type {Column<string>[]} */
  const columns = [
    ["File", (name) => h("a.mono", { href: artifactPath(job.id, name), download: "" }, name)],
    ["", (name) => FILES[name] ?? (name.startsWith("parts/") && "One part, standalone"), ".muted"],
  ];
  return card("Downloads", null, h(".scroll.medium", table(columns, names)));
}

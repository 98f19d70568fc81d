import { get, jobPath, request, unlessAborted, upload } from "../api.js";
import { h } from "../dom.js";
import { loading } from "../loading.js";
import { go, href, route } from "../router.js";
import { redraw } from "../screen.js";
import { session } from "../session.js";
import { button, card, empty, notice, toast } from "../widgets.js";
import { commandsCard, curlCommand, graphmillCommand } from "./commands.js";
import { namePicker, numberInput } from "./controls.js";
import { Draft } from "./draft.js";
import { labelled } from "./fields.js";
import { dropZone, Files, fileList } from "./files.js";
import { modelStatus, StoredModel } from "./model.js";
import { aims, stageCards } from "./stages.js";
import { isTarget, useTargetFile } from "./target.js";

const EXAMPLE_SPEC = {
  partition: { by: "engine", engines: [{ name: "npu", ops: ["Conv", "Relu", "Mul", "Add", "Gemm"] }, { name: "cpu" }] },
  streams: { count: 2 },
  memory: {},
};

/**
 * @typedef {object} State
 * @property {{schemas: Record<string, any>, rules: Api<"ListedRule">[], targets: Api<"BuiltInTarget">[]}} catalog What the service offers.
 * @property {Job} [earlier] The job that is run again.
 * @property {Draft} draft
 * @property {Files} files
 * @property {StoredModel} model
 * @property {string[]} [labels]
 * @property {number} [priority]
 * @property {boolean} [dragging]
 * @property {{share: number, outcome?: import("../loading.js").Loading<void>}} [sending]
 * @property {AbortSignal} signal
 */

/** `from` in the query is a job to run again, and `example` fills the form with the example model. @param {AbortSignal} signal */
export async function submitPage(signal) {
  document.title = "New job · graphmill";
  if (!session.can_submit) return () => empty("This token is read-only", "Sign in with one that can submit jobs.");
  const { from, example } = route().query;
  const paths = ["openapi.json", "v1/passes", "v1/targets", from && jobPath(from)];
  const [openapi, rules, targets, earlier] = await Promise.all(paths.map((path) => path && get(path, {}, signal)));
  /** @type {State} */
  const state = {
    catalog: { schemas: openapi.components.schemas, rules: rules.items, targets: targets.items },
    earlier,
    draft: new Draft(example ? EXAMPLE_SPEC : (earlier?.spec ?? {})),
    files: new Files(earlier),
    model: new StoredModel(signal, earlier?.graph_id),
    labels: earlier?.labels,
    priority: earlier?.priority || undefined,
    signal,
  };
  storeModel(state);
  if (example) await useExample(state);
  document.addEventListener("invalid", unfold, { capture: true, signal });
  acceptDrops(state);
  return () => render(state);
}

/** A field cannot show its fault while it is folded away. */
function unfold(/** @type {Event} */ { target }) {
  for (let details = /** @type {Element} */ (target).closest("details"); details; details = details.parentElement?.closest("details") ?? null) details.open = true;
}

/** @param {State} state */
const storeModel = ({ model, files }) => model.use(files.of("model")[0], files.of("data"));

/** @param {State} state @param {File[]} files */
async function addFiles(state, files) {
  const targets = await Promise.all(files.map(isTarget));
  await state.files.add(files.filter((_, at) => !targets[at]));
  storeModel(state);
  if (targets.includes(true)) await useTargetFile(state.draft, files[targets.indexOf(true)]);
  redraw();
}

/** @param {State} state */
async function useExample(state) {
  const model = await (await request("v1/example", { signal: state.signal })).blob();
  await addFiles(state, [new File([model], "example.onnx")]);
}

/** @param {State} state */
function render(state) {
  const { catalog, earlier, draft, files, model } = state;
  const actions = {
    add: (/** @type {File[]} */ chosen) => addFiles(state, chosen),
    useExample: () => useExample(state).catch(unlessAborted((error) => toast(error.message))),
  };
  const hasSamples = files.entries.some(({ role }) => role === "samples");
  const main = h(
    ".stack",
    dropZone(files, actions),
    fileList(files, () => storeModel(state)),
    modelStatus(model),
    aims(draft),
    stageCards({ ...catalog, draft, model: model.summary, hasSamples }),
  );
  function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    if (isSending(state)) return;
    state.sending = { share: 0 };
    state.sending.outcome = loading(send(state));
  }
  const form = h("form.submit", { onsubmit }, main, h("aside.stack", runCard(state), specCard(draft), commands(state)));
  const title = h("h1.clip", earlier ? `Run ${earlier.name} again` : "New job");
  return h(state.dragging ? ".sheet.stack.dragging" : ".sheet.stack", title, form);
}

/** Files can be dropped anywhere in the window. The browser would otherwise open them, and the form would be lost. @param {State} state */
function acceptDrops(state) {
  function onDrag(/** @type {DragEvent} */ event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    state.dragging = event.type === "dragover";
    if (event.type === "drop") addFiles(state, [...event.dataTransfer.files]);
    redraw();
  }
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) window.addEventListener(type, onDrag, { signal: state.signal });
}

const isSending = (/** @type {State} */ { sending }) => Boolean(sending && !sending.outcome?.error);

/** @param {State} state */
function runCard(state) {
  const slot = (/** @type {"labels" | "priority"} */ id) => ({ id, get: () => state[id], set: (/** @type {Json} */ value) => Object.assign(state, { [id]: value }) });
  const error = state.sending?.outcome?.error;
  return h(
    ".card",
    h(
      ".body.fields",
      h("button.primary", { disabled: !state.earlier && !state.files.of("model").length, ariaDisabled: isSending(state) }, "Run job"),
      labelled("labels", "Labels", namePicker(slot("labels"), [])),
      labelled("priority", "Priority", numberInput(slot("priority"), state.catalog.schemas.JobRequest.properties.priority)),
      isSending(state) && h("progress", { value: state.sending?.share }),
      error && h("div", { role: "alert" }, notice("bad", "The job was not accepted", error.message)),
    ),
  );
}

/** @param {Draft} draft */
function specCard(draft) {
  const fault = draft.unread ? `The spec cannot be read: ${draft.unread.fault}` : "";
  const text = h("textarea.mono", {
    rows: 8,
    spellcheck: false,
    ariaLabel: "Spec as JSON",
    value: draft.text,
    oninput: (/** @type {FieldEvent} */ { target }) => Object.assign(draft, { text: target.value }),
    after: (/** @type {any} */ element) => element.setCustomValidity(fault),
  });
  const advice = draft.unread && [
    h("p.caution", `${fault}. Your text stays as it is. Once you mend it, it replaces what the form shows.`),
    h("div", button("Discard the text", () => Object.assign(draft, { unread: null }), ".small")),
  ];
  return card("Spec", "Edit it here or in the form", h(".body.stack.tight", text, advice));
}

/** The form fields for the job's settings. @param {State} state @returns {string[][]} */
function settings({ draft, labels = [], priority }) {
  const spec = Object.keys(draft.spec).length ? [["spec", JSON.stringify(draft.spec)]] : [];
  return [...spec, ...labels.map((label) => ["label", label]), ...(priority ? [["priority", String(priority)]] : [])];
}

/** The form fields that name the earlier job's files that are kept. @param {State} state */
const keptFiles = ({ files, earlier }) => files.kept.map((role) => [`${role}_from`, String(earlier?.id)]);

const modelName = (/** @type {State} */ { files, earlier }) => files.of("model")[0]?.name ?? earlier?.name ?? "model.onnx";

/** @param {State} state */
function commands(state) {
  const { files, earlier, model } = state;
  const named = (/** @type {string[]} */ ...roles) => roles.flatMap((role) => files.of(role).map((file) => [role, file.name]));
  const [name, extras] = [modelName(state), named("profile", "samples")];
  const fields = [...keptFiles(state), ...settings(state)];
  const curl =
    earlier && !files.of("model").length
      ? curlCommand(extras, [["graph_id", model.id ?? earlier.graph_id], ["name", name], ...fields])
      : curlCommand([["model", name], ...named("data"), ...extras], fields);
  const note = files.kept.length > 0 && `Add ${files.kept.map((role) => `--${role} FILE`).join(" and ")} to the graphmill command.`;
  return commandsCard({ graphmill: graphmillCommand(name, extras, fields), curl }, note);
}

/** @param {State} state */
async function send(state) {
  storeModel(state); // Takes up an upload that failed.
  const source = [["graph_id", String(await state.model.stored)], ["name", modelName(state)]];
  const form = new FormData();
  for (const [field, value] of [...source, ...keptFiles(state), ...settings(state)]) form.append(field, value);
  for (const role of ["profile", "samples"]) for (const file of state.files.of(role)) form.append(role, file);
  function onprogress(/** @type {number} */ share) {
    if (state.sending) state.sending.share = share;
    redraw();
  }
  const job = await upload("v1/jobs", form, onprogress, state.signal);
  go(href(`jobs/${job.id}`));
}

import { get, jobPath, request, unlessAborted, upload } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { loading } from "../loading.js";
import { go, href, randomId, route, visitId } from "../router.js";
import { redraw } from "../screen.js";
import { checkSession, session } from "../session.js";
import { button, card, empty, notice, prose, toast } from "../widgets.js";
import { commandsCard, curlCommand, graphmillCommand } from "./commands.js";
import { namePicker, numberInput, refusing } from "./controls.js";
import { Draft, EXAMPLE_SPEC } from "./draft.js";
import { labelled } from "./fields.js";
import { dropZone, Files, fileList } from "./files.js";
import { dropped, Folder } from "./folder.js";
import { isModel, modelStatus, StoredModel } from "./model.js";
import { aims, stageCards } from "./stages.js";

/** The forms by their entries in the browser's history, so that Back finds one as it was left. @type {Map<string, State>} */
const forms = new Map();

/**
 * @typedef {object} State
 * @property {{schemas: Record<string, any>, rules: Api<"ListedRule">[], targets: Api<"BuiltInTarget">[], workers: Api<"Worker">[]}} catalog What the service offers.
 * @property {Job} [earlier] The job that is run again.
 * @property {Draft} draft
 * @property {Files} files
 * @property {StoredModel} model
 * @property {string[]} [labels]
 * @property {string[]} [runs_on]
 * @property {Record<string, string>} baseline The form field that names the gate's baseline, if any.
 * @property {number} [priority]
 * @property {boolean} [dragging]
 * @property {{share: number, outcome?: import("../loading.js").Loading<void>}} [sending]
 * @property {{key: string, content: unknown[]}} [unanswered] The last request, until an answer names its job.
 * @property {string} [project] The project in which the form was last open.
 * @property {AbortSignal} signal
 */

/** `from` in the query is a job to run again, and `example` fills the form with the example model. @param {AbortSignal} signal */
export async function submitPage(signal) {
  document.title = "New job · graphmill";
  if (!session.can_submit) return () => empty("This token is read-only", "Sign in with one that can submit jobs.");
  const { from, example } = route().query;
  const paths = ["openapi.json", "v1/passes", "v1/targets", "v1/workers", from && jobPath(from)];
  const [openapi, rules, targets, workers, earlier] = await Promise.all(paths.map((path) => (path ? get(path, {}, signal) : undefined)));
  const graph = earlier && (await get(`v1/graphs/${earlier.graph_id}`, {}, signal));
  const [id, catalog] = [visitId(), { schemas: openapi.components.schemas, rules: rules.items, targets: targets.items, workers: workers.items }];
  const state = Object.assign(forms.get(id) ?? newForm(earlier, graph?.data), { catalog, signal, sending: undefined });
  if (state.project && state.project !== session.project) toast(`You are now signed in to ${session.project}. This job will run there.`);
  state.project = session.project;
  state.model.resume(signal);
  storeModel(state);
  if (example && !forms.has(id)) await useExample(state);
  forms.set(id, state);
  const remember = () => history.replaceState({ id, form: { spec: state.draft.spec, labels: state.labels, runs_on: state.runs_on, priority: state.priority, baseline: state.baseline } }, "");
  window.addEventListener("beforeunload", remember, { signal });
  document.addEventListener("invalid", unfold, { capture: true, signal });
  acceptDrops(state);
  return () => render(state);
}

/** After a reload, the history has the settings, but not the files. @param {Job} [earlier] @param {string[]} paths Of the earlier job's data. */
function newForm(earlier, paths = []) {
  const { spec, labels, runs_on, priority, baseline = earlierBaseline(earlier) } = history.state.form ?? earlier ?? { spec: route().query.example ? EXAMPLE_SPEC : {} };
  // A baseline implies a gate, even if the spec names none.
  const draft = new Draft(earlier?.baseline_graph && !history.state.form ? { ...spec, gate: spec.gate || true } : spec);
  const files = Object.assign(new Files(draft, earlier), { earlierIsFolder: paths.some(isModel) });
  const model = new StoredModel(earlier?.graph_id, files.earlierIsFolder ? paths : null);
  return /** @type {State} */ ({ earlier, draft, files, model, labels, runs_on, baseline, priority: priority || undefined });
}

/** @param {Job} [earlier] */
const earlierBaseline = (earlier) => (earlier?.baseline_graph ? { baseline_graph: earlier.baseline_graph } : {});

/** A field cannot show its fault while it is folded away. */
function unfold(/** @type {Event} */ { target }) {
  for (let details = /** @type {Element} */ (target).closest("details"); details; details = details.parentElement?.closest("details") ?? null) details.open = true;
}

/** @param {State} state */
function storeModel({ model, files }) {
  model.use(files.of("model")[0], files.of("data"));
  redraw();
}

/** @param {State} state @param {Chosen[]} files @param {string} [role] */
async function addFiles(state, files, role) {
  await state.files.add(files, role);
  storeModel(state);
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
    /** @param {Chosen[]} chosen @param {string} [role] */
    add: (chosen, role) => addFiles(state, chosen, role),
    useExample: () => useExample(state).catch(unlessAborted((error) => toast(error.message))),
  };
  // While the job is on its way, the form keeps showing what is sent.
  const inert = isSending(state);
  const main = h(
    ".stack",
    { inert },
    dropZone(files, actions),
    fileList(files, () => storeModel(state)),
    modelStatus(model),
    aims(draft),
    stageCards({ ...catalog, draft, model: model.summary, files, addFiles: actions.add, baseline: state.baseline }),
  );
  function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    if (isSending(state)) return;
    state.sending = { share: 0 };
    state.sending.outcome = loading(send(state));
  }
  const form = h("form.submit", { onsubmit }, main, h("aside.stack", runCard(state), h("div", { inert }, specCard(draft)), commands(state)));
  const title = h("h1.clip", earlier ? `Run ${earlier.name} again` : "New job");
  return h(state.dragging ? ".sheet.stack.dragging" : ".sheet.stack", title, form);
}

/** Files can be dropped anywhere in the window. The browser would otherwise open them, and the form would be lost. @param {State} state */
function acceptDrops(state) {
  function onDrag(/** @type {DragEvent} */ event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    state.dragging = event.type === "dragover";
    if (event.type === "drop" && !isSending(state)) dropped(event.dataTransfer).then((chosen) => addFiles(state, chosen), (error) => toast(error.message));
    redraw();
  }
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) window.addEventListener(type, onDrag, { signal: state.signal });
}

const isSending = (/** @type {State} */ { sending }) => Boolean(sending && !sending.outcome?.error);

/** @param {State} state */
function runCard(state) {
  const slot = (/** @type {"labels" | "runs_on" | "priority"} */ id) => ({ id, get: () => state[id], set: (/** @type {Json} */ value) => Object.assign(state, { [id]: value }) });
  const error = state.sending?.outcome?.error;
  const tagged = Map.groupBy(state.catalog.workers.flatMap((worker) => worker.tags), (tag) => tag);
  const tags = [...tagged].map(([tag, workers]) => [tag, plural(workers.length, "worker")]);
  return h(
    ".card",
    h(
      ".body.fields",
      h("button.primary", { disabled: !state.earlier && !state.files.of("model").length, ariaDisabled: isSending(state) }, "Run job"),
      h(
        ".fields",
        { inert: isSending(state) },
        (tags.length > 0 || !!state.runs_on?.length) && labelled("runs_on", "Runs on", namePicker(slot("runs_on"), tags, { unset: "Any worker", unknown: "It will wait, since no live worker has" })),
        labelled("labels", "Labels", namePicker(slot("labels"), [])),
        labelled("priority", "Priority", numberInput(slot("priority"), state.catalog.schemas.JobRequest.properties.priority)),
      ),
      isSending(state) && h("progress", { value: state.sending?.share }),
      error && h("div", { role: "alert" }, refusal(error)),
    ),
  );
}

function refusal(/** @type {Error & {status?: number}} */ { message, status = 400 }) {
  if (status === 0 || status >= 500) return notice("warn", "No answer came", message, "Press “Run job” again. If the job has started, you get that one, and no second.");
  return notice("bad", "The job was not accepted", prose(message.replace(/(^|; )spec[.:] ?/g, "$1")));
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
    after: refusing(fault),
  });
  const advice = draft.unread && [
    h("p.caution", `${fault}. Your text stays as it is. Once you mend it, it replaces what the form shows.`),
    h("div", button("Discard the text", () => Object.assign(draft, { unread: null }), ".small")),
  ];
  return card("Spec", "Edit it here or in the form", h(".body.stack.tight", text, advice));
}

/** The form fields for the job's settings. @param {State} state @returns {string[][]} */
function settings({ draft, labels = [], runs_on = [], priority, baseline }) {
  const spec = Object.keys(draft.spec).length ? [["spec", JSON.stringify(draft.spec)]] : [];
  const gate = draft.runs("gate") ? Object.entries(baseline) : [];
  return [...spec, ...gate, ...labels.map((label) => ["label", label]), ...runs_on.map((tag) => ["runs_on", tag]), ...(priority ? [["priority", String(priority)]] : [])];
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
  const isPacked = files.of("samples")[0] instanceof Folder;
  const uploads = extras.map(([role, name]) => [role, role === "samples" && isPacked ? `${name}.zip` : name]);
  const curl =
    files.isFolder || (earlier && !files.of("model").length)
      ? curlCommand(uploads, [["graph_id", model.id ?? "…"], ["name", name], ...fields])
      : curlCommand([["model", name], ...named("data"), ...uploads], fields);
  const notes = [files.kept.length > 0 && `Add ${files.kept.map((role) => `--${role} FILE`).join(" and ")} to the graphmill command.`, fields.some(([field]) => field === "baseline_graph") && "Add --baseline FILE to the graphmill command.", isPacked && "For curl, zip the samples first."];
  return commandsCard({ graphmill: graphmillCommand(name, extras, fields), curl }, notes.filter(Boolean).join(" "));
}

/** @param {State} state */
async function send(state) {
  const { signal } = state;
  storeModel(state); // Takes up an upload that failed.
  const source = [["graph_id", String(await state.model.stored)], ["name", modelName(state)]];
  const packed = (/** @type {string} */ role) => state.files.of(role).map(async (file) => /** @type {const} */ ([role, file instanceof Folder ? await file.zipped() : file]));
  const files = await Promise.all(["profile", "samples"].flatMap(packed));
  const parts = [...source, ...keptFiles(state), ...settings(state), ...files];
  const form = new FormData();
  for (const [field, value] of parts) form.append(field, value);
  function onprogress(/** @type {number} */ share) {
    if (state.sending) state.sending.share = share;
    redraw();
  }
  // If another tab has signed in to another project, this opens the form anew.
  await checkSession();
  signal.throwIfAborted();
  const [content, earlier] = [parts.flat(), state.unanswered];
  const isRetry = earlier?.content.length === content.length && content.every((part, at) => part === earlier.content[at]);
  const key = isRetry ? earlier.key : randomId();
  state.unanswered = { key, content };
  const job = await upload("v1/jobs", form, onprogress, signal, { "Idempotency-Key": key });
  state.unanswered = undefined;
  go(href(`jobs/${job.id}`));
}

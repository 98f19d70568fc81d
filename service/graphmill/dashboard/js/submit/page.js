import { get, jobPath, request, unlessAborted, upload } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { go, href, route } from "../router.js";
import { session } from "../session.js";
import { button, card, empty, notice, toast } from "../widgets.js";
import { curlCommand, graphmillCommand } from "./commands.js";
import { namePicker, numberInput } from "./controls.js";
import { Files } from "./files.js";
import { StoredModel } from "./model.js";
import { stageCards } from "./stages.js";

const EXAMPLE_SPEC = {
  partition: { by: "engine", engines: [{ name: "npu", ops: ["Conv", "Relu", "Mul", "Add", "Gemm"] }, { name: "cpu" }] },
  streams: { count: 2 },
  memory: {},
};

/** `from` in the query is a job to run again, and `example` fills the form with the example model. */
export async function submitPage(root, signal) {
  document.title = "New job · graphmill";
  if (!session.can_submit) return fill(root, empty("This token is read-only", "Sign in with one that can submit jobs."));
  const { from, example } = route().query;
  const [openapi, rules, earlier] = await Promise.all([get("openapi.json", {}, signal), get("v1/passes", {}, signal), from && get(jobPath(from), {}, signal)]);
  const page = new SubmitForm(root, { schemas: openapi.components.schemas, rules: rules.items }, earlier, signal);
  if (example) await page.useExample(structuredClone(EXAMPLE_SPEC));
}

class SubmitForm {
  #cards = h(".stack");
  #fault = h("div", { role: "alert", hidden: true });
  #progress = h("progress", { hidden: true });
  #run = h("button.primary", "Run job");
  #json = h("textarea.mono", { rows: 8, spellcheck: false, ariaLabel: "Spec as JSON", oninput: () => this.#readJson() });
  #curl = h("pre.command", { ariaLabel: "curl command" });
  #cli = h("pre.command", { ariaLabel: "graphmill command" });

  constructor(root, catalog, earlier, signal) {
    Object.assign(this, { catalog, earlier, signal, spec: earlier?.spec ?? {}, labels: earlier?.labels, priority: earlier?.priority || undefined });
    this.stored = new StoredModel(signal, (summary) => {
      this.summary = summary;
      this.#redraw();
    });
    const onexample = () => this.useExample(this.spec).catch(unlessAborted((error) => toast(error.message)));
    this.files = new Files(root, { onchange: () => this.#filesChanged(), onexample, hasStoredModel: Boolean(earlier) });
    const kept = [earlier?.has_profile && "profile", earlier?.has_samples && "sample inputs"].filter(Boolean);
    const title = earlier ? `Run ${earlier.name} again` : "New job";
    const main = h(".stack", this.files.element, kept.length > 0 && h("p.muted", `It keeps its ${kept.join(" and ")}.`), this.stored.element, this.#cards);
    const onsubmit = (event) => (event.preventDefault(), this.#submit());
    const form = h("form.submit", { onsubmit }, main, this.#aside());
    // A field cannot show its fault while it is folded away.
    form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
    fill(root, h(".sheet.stack", h("h1.clip", title), form));
    this.#filesChanged();
  }

  async useExample(spec) {
    const model = await (await request("v1/example", { signal: this.signal })).blob();
    this.spec = spec;
    this.files.add([new File([model], "example.onnx")]);
  }

  #aside() {
    const setter = (key) => (value) => ((this[key] = value), this.#changed());
    const field = (id, text, control) => h(".field", h("label", { htmlFor: id }, text), control);
    const copy = (source) => () => {
      getSelection().selectAllChildren(source);
      // Outside HTTPS and localhost there is no clipboard to write to, and the text stays selected.
      (navigator.clipboard?.writeText(source.textContent) ?? Promise.reject()).then(() => toast("Copied"), () => toast("Press Ctrl+C to copy"));
    };
    const command = (name, source) => h(".stack.tight", h(".row", h("h3.grow", name), button("Copy", copy(source), ".quiet.small", { ariaLabel: `Copy the ${name} command` })), source);
    const run = h(
      ".card",
      h(
        ".body.fields",
        this.#run,
        field("labels", "Labels", namePicker([], this.labels, setter("labels"), { id: "labels" })),
        field("priority", "Priority", numberInput(this.catalog.schemas.JobRequest.properties.priority, this.priority, setter("priority"), { id: "priority" })),
        this.#progress,
        this.#fault,
      ),
    );
    const commands = card("From a shell", null, h(".body.stack", command("graphmill", this.#cli), command("curl", this.#curl)));
    return h("aside.stack", run, commands, card("Spec", "Edit it here or in the form", h(".body", this.#json)));
  }

  #filesChanged() {
    this.stored.use(this.files.of("model")[0], this.files.of("data"), this.earlier?.graph_id);
    this.#changed();
  }

  #redraw(writeJson = true) {
    const form = { ...this.catalog, model: this.summary, path: "spec", changed: () => this.#changed(), redraw: () => this.#redraw() };
    refill(this.#cards, stageCards(this.spec, form));
    this.#changed(writeJson);
  }

  #readJson() {
    try {
      const spec = JSON.parse(this.#json.value);
      if (spec?.constructor !== Object) throw new Error("it is not an object");
      this.spec = spec;
      this.#redraw(false);
    } catch (error) {
      this.#json.setCustomValidity(`The spec cannot be read: ${error.message}`);
    }
  }

  #changed(writeJson = true) {
    if (writeJson) this.#json.value = JSON.stringify(this.spec, null, 2);
    this.#json.setCustomValidity("");
    const [model] = this.files.of("model");
    this.#run.disabled = !model && !this.earlier;
    const named = ["data", "profile", "samples"].flatMap((role) => this.files.of(role).map((file) => [role, file.name]));
    const name = model?.name ?? this.earlier?.name ?? "model.onnx";
    const again = this.earlier && !model;
    fill(this.#cli, graphmillCommand(name, named, this.#fields()));
    fill(this.#curl, again ? curlCommand(named, [["from_job", this.earlier.id], ...this.#fields()]) : curlCommand([["model", name], ...named], this.#fields()));
  }

  /** An empty spec is sent for a job that is run again, or else the earlier spec would hold. */
  #fields() {
    const spec = this.earlier || Object.keys(this.spec).length ? [["spec", JSON.stringify(this.spec)]] : [];
    return [...spec, ...(this.labels ?? []).map((label) => ["label", label]), ...(this.priority ? [["priority", String(this.priority)]] : [])];
  }

  async #submit() {
    const [model] = this.files.of("model");
    // Takes up an upload that failed.
    if (model) this.#filesChanged();
    [this.#run.disabled, this.#fault.hidden, this.#progress.hidden] = [true, true, false];
    try {
      const source = model ? [["graph_id", await this.stored.id], ["name", model.name]] : [["from_job", this.earlier.id]];
      const files = ["profile", "samples"].flatMap((role) => this.files.of(role).map((file) => [role, file]));
      const form = new FormData();
      for (const [field, value] of [...source, ...this.#fields(), ...files]) form.append(field, value);
      const job = await upload("v1/jobs", form, (share) => (this.#progress.value = share), this.signal);
      go(href(`jobs/${job.id}`));
    } catch (error) {
      unlessAborted(() => (fill(this.#fault, notice("bad", "The job was not accepted", error.message)).hidden = false))(error);
    }
    [this.#run.disabled, this.#progress.hidden] = [false, true];
  }
}

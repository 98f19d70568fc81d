import { get, unlessAborted, upload, withQuery } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { latestOnly } from "../loading.js";
import { redraw } from "../screen.js";
import { session } from "../session.js";
import { notice } from "../widgets.js";
import { Folder } from "./folder.js";

export const isModel = (/** @type {string} */ path) => /\.onnx$/i.test(path);

/** Stores the model as soon as it is chosen, so that the form can offer its inputs and ops before the job starts. */
export class StoredModel {
  /** The share that is uploaded, while an upload runs. @type {number | null} */
  uploaded = null;
  /** @type {string | null} */
  id = null;
  summary = /** @type {Api<"Summary"> | null} */ (null);
  /** The paths in it, if it is a folder. @type {string[] | null} */
  paths = null;
  /** @type {Error | null} */
  error = null;
  /** Resolves with the graph's id. @type {Promise<string | undefined> | null} */
  stored = null;
  /** @type {(Chosen | undefined)[] | null} */
  #files = null;

  #project = session.project;
  /** @type {(model: Chosen | undefined, data: Chosen[]) => unknown} */
  #start = () => null;

  /** @param {string} [earlierId] The graph to use while there is no model file. @param {string[] | null} [earlierPaths] Its paths, if it is a folder. */
  constructor(earlierId, earlierPaths) {
    this.earlierId = earlierId;
    this.earlierPaths = earlierPaths;
  }

  /** For each time that the form opens. What was cut off, or is stored in another project, is uploaded again. @param {AbortSignal} signal */
  resume(signal) {
    if (!(this.summary ?? this.paths) || this.#project !== session.project) this.#files = null;
    this.#project = session.project;
    this.#start = latestOnly(signal, (signal, model, data) => this.#load(signal, model, data));
  }

  /** Does nothing if these files are stored already, or are on their way. @param {Chosen | undefined} model @param {Chosen[]} data */
  use(model, data) {
    const files = [model, ...data];
    if (this.#files?.length === files.length && files.every((file, at) => file === this.#files?.[at])) return;
    this.#files = files;
    this.#start(model, data);
  }

  /** @param {AbortSignal} signal @param {Chosen | undefined} model @param {Chosen[]} data */
  async #load(signal, model, data) {
    Object.assign(this, { uploaded: null, id: null, summary: null, paths: null, error: null, stored: null });
    if (!model && !this.earlierId) return;
    try {
      this.stored = model || data.length ? this.#store(signal, model, data) : Promise.resolve(this.earlierId);
      Object.assign(this, { id: await this.stored, uploaded: null });
      redraw();
      this.paths = model instanceof Folder ? model.members.map(([path]) => path) : model ? null : (this.earlierPaths ?? null);
      if (!this.paths) this.summary = await get(`v1/graphs/${this.id}/summary`, {}, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (!this.id) this.#files = null; // The next use tries the upload again.
      unlessAborted(() => Object.assign(this, { error, uploaded: null }))(/** @type {Error} */ (error));
    }
    redraw();
  }

  /** @param {AbortSignal} signal @param {Chosen | undefined} model @param {Chosen[]} data */
  async #store(signal, model, data) {
    this.uploaded = 0;
    const form = model instanceof Folder ? await model.form(signal) : new FormData();
    if (model instanceof File) form.append("model", model);
    for (const file of data) if (file instanceof File) form.append("data", file);
    const onprogress = (/** @type {number} */ share) => {
      this.uploaded = share;
      redraw();
    };
    return (await upload(model ? withQuery("v1/graphs", { name: model.name }) : `v1/graphs/${this.earlierId}/data`, form, onprogress, signal)).id;
  }
}

/** @param {StoredModel} model */
export function modelStatus({ uploaded, id, summary, paths, error }) {
  const status = (/** @type {View[]} */ ...content) => h("div", { role: "status" }, content);
  if (error) return status(notice("bad", "The model was not read", error.message));
  if (uploaded !== null) return status(h("p.muted", `Uploading… ${Math.floor(100 * uploaded)}%`), h("progress", { value: uploaded, ariaLabel: "Upload" }));
  if (paths) return status(h("p.muted", `Read as a folder: ${plural(paths.filter(isModel).length, "model")} among ${plural(paths.length, "file")}.`));
  if (!summary) return id && status(h("p.muted", "Reading the model…"), h("progress"));
  const ops = Object.entries(summary.reported_ops);
  const nodes = ops.reduce((sum, [, count]) => sum + count, 0);
  const parts = [plural(nodes, "node"), `${plural(ops.length, "kind")} of op`, plural(summary.inputs.length, "input")];
  return status(h("p.muted", `Read as ${summary.format}: ${parts.join(", ")}.`));
}

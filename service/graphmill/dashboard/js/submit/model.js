import { get, unlessAborted, upload } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { latestOnly } from "../loading.js";
import { redraw } from "../screen.js";
import { notice } from "../widgets.js";

/** Stores the model as soon as it is chosen, so that the form can offer its inputs and ops before the job starts. */
export class StoredModel {
  /** The share that is uploaded, while an upload runs. @type {number | null} */
  uploaded = null;
  /** @type {string | null} */
  id = null;
  summary = /** @type {Api<"Summary"> | null} */ (null);
  /** @type {Error | null} */
  error = null;
  /** Resolves with the graph's id. @type {Promise<string | undefined> | null} */
  stored = null;
  /** @type {(File | undefined)[] | null} */
  #files = null;

  /** @param {AbortSignal} signal @param {string} [earlierId] The graph to use while there is no model file. */
  constructor(signal, earlierId) {
    this.earlierId = earlierId;
    this.load = latestOnly(signal, (signal, model, data) => this.#load(signal, model, data));
  }

  /** Does nothing if these files are stored already, or are on their way. @param {File | undefined} model @param {File[]} data */
  use(model, data) {
    const files = [model, ...data];
    if (this.#files?.length === files.length && files.every((file, at) => file === this.#files?.[at])) return;
    this.#files = files;
    this.load(model, data);
  }

  /** @param {AbortSignal} signal @param {File | undefined} model @param {File[]} data */
  async #load(signal, model, data) {
    Object.assign(this, { uploaded: null, id: null, summary: null, error: null, stored: null });
    if (!model && !this.earlierId) return;
    try {
      this.stored = model || data.length ? this.#store(signal, model, data) : Promise.resolve(this.earlierId);
      Object.assign(this, { id: await this.stored, uploaded: null });
      redraw();
      this.summary = await get(`v1/graphs/${this.id}/summary`, {}, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (!this.id) this.#files = null; // The next use tries the upload again.
      unlessAborted(() => Object.assign(this, { error, uploaded: null }))(/** @type {Error} */ (error));
    }
    redraw();
  }

  /** @param {AbortSignal} signal @param {File | undefined} model @param {File[]} data */
  async #store(signal, model, data) {
    const form = new FormData();
    if (model) form.append("model", model);
    for (const file of data) form.append("data", file);
    this.uploaded = 0;
    const onprogress = (/** @type {number} */ share) => {
      this.uploaded = share;
      redraw();
    };
    return (await upload(model ? "v1/graphs" : `v1/graphs/${this.earlierId}/data`, form, onprogress, signal)).id;
  }
}

/** @param {StoredModel} model */
export function modelStatus({ uploaded, id, summary, error }) {
  const status = (/** @type {View[]} */ ...content) => h("div", { role: "status" }, content);
  if (error) return status(notice("bad", "The model was not read", error.message));
  if (uploaded !== null) return status(h("p.muted", `Uploading… ${Math.floor(100 * uploaded)}%`), h("progress", { value: uploaded, ariaLabel: "Upload" }));
  if (!summary) return id && status(h("p.muted", "Reading the model…"), h("progress"));
  const ops = Object.entries(summary.reported_ops);
  const nodes = ops.reduce((sum, [, count]) => sum + count, 0);
  const parts = [plural(nodes, "node"), `${plural(ops.length, "kind")} of op`, plural(summary.inputs.length, "input")];
  return status(h("p.muted", `Read as ${summary.format}: ${parts.join(", ")}.`));
}

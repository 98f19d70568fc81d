import { get, unlessAborted, upload } from "../api.js";
import { fill, h, latestOnly } from "../dom.js";
import { plural } from "../format.js";
import { notice } from "../widgets.js";

/** Stores the model as soon as it is chosen, so that the form can offer its inputs and ops before the job starts. */
export class StoredModel {
  element = h("div", { role: "status", hidden: true });
  /** A promise of the graph's id, once there are files. */
  id = null;
  #files = [];

  constructor(signal, onsummary) {
    this.load = latestOnly(signal, async (signal, store) => {
      onsummary(null);
      this.element.hidden = true;
      if (!store) return;
      try {
        const id = await store(signal);
        this.#show(h("p.muted", "Reading the model…"), h("progress"));
        const summary = await get(`v1/graphs/${id}/summary`, {}, signal);
        const parts = [plural(summary.nodes, "node"), `${plural(Object.keys(summary.ops).length, "kind")} of op`, plural(summary.inputs.length, "input")];
        this.#show(h("p.muted", `Read as ${summary.format}: ${parts.join(", ")}.`));
        onsummary(summary);
      } catch (error) {
        unlessAborted(() => this.#show(notice("bad", "The model was not read", error.message)))(error);
      }
    });
  }

  /** `fallback` is the id of the graph to describe while there is no file. */
  use(model, data, fallback) {
    const files = model ? [model, ...data] : [];
    if (this.id && files.length === this.#files.length && files.every((file, at) => file === this.#files[at])) return;
    [this.#files, this.id] = [files, null];
    this.load(model ? (signal) => (this.id = this.#store(model, data, signal)) : fallback && (() => fallback));
  }

  async #store(model, data, signal) {
    const form = new FormData();
    form.append("model", model);
    for (const file of data) form.append("data", file);
    const [text, progress] = [h("p.muted", "Uploading…"), h("progress", { value: 0, ariaLabel: "Upload" })];
    this.#show(text, progress);
    const onprogress = (share) => ((progress.value = share), fill(text, `Uploading… ${Math.floor(100 * share)}%`));
    try {
      return (await upload("v1/graphs", form, onprogress, signal)).id;
    } catch (error) {
      if (!signal.aborted) this.id = null;
      throw error;
    }
  }

  #show(...content) {
    fill(this.element, content).hidden = false;
  }
}

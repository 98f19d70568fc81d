/** The chosen files, and what each is for. */
import { h, refill } from "../dom.js";
import { bytes } from "../format.js";
import { button, select, table } from "../widgets.js";

/** By the name of the form field that carries it. */
const ROLES = [["model", "Model"], ["data", "External data"], ["profile", "Profile"], ["samples", "Sample inputs"]];

/** Only a first guess, which the user can change: the service tells formats by their content. */
function guessRole(name, hasModel) {
  if (/\.npz$/i.test(name)) return "samples";
  if (/\.(csv|tsv)$/i.test(name)) return "profile";
  if (/\.(onnx|onnxtxt|onnxtext|pbtxt|textproto|txtpb|prototxt)$/i.test(name)) return "model";
  if (/[._](data|bin|weights?)$/i.test(name)) return "data";
  if (!hasModel) return "model";
  return /\.(json|txt)$/i.test(name) ? "profile" : "data";
}

export class Files {
  #entries = [];
  #list = h(".card", { hidden: true });

  /** Files can be dropped anywhere on `root`. `hasStoredModel` says that a model is there without a file. */
  constructor(root, { onchange, onexample, hasStoredModel }) {
    Object.assign(this, { onchange, hasStoredModel });
    const input = h("input", { type: "file", multiple: true, hidden: true });
    input.onchange = () => {
      this.add([...input.files]);
      input.value = "";
    };
    root.ondragover = (event) => (event.preventDefault(), root.classList.add("dragging"));
    root.ondragleave = () => root.classList.remove("dragging");
    root.ondrop = (event) => {
      event.preventDefault();
      root.classList.remove("dragging");
      this.add([...event.dataTransfer.files]);
    };
    const drop = h(
      ".drop",
      h("h2", hasStoredModel ? "Drop a profile, sample inputs or another model here" : "Drop a model here, with its external data and a profile"),
      h("p.muted", "ONNX, graph JSON, a TensorFlow GraphDef or a GE dump"),
      h(".row", button("Choose files…", () => input.click()), !hasStoredModel && button("Use the example model", onexample, ".quiet"), input),
    );
    this.element = h(".stack", drop, this.#list);
  }

  of(role) {
    return this.#entries.filter((entry) => entry.role === role).map((entry) => entry.file);
  }

  add(files) {
    const surestFirst = files.toSorted((a, b) => (guessRole(b.name, true) === "model") - (guessRole(a.name, true) === "model"));
    for (const file of surestFirst) {
      const namesake = this.#entries.find((entry) => entry.file.name === file.name);
      const entry = namesake ?? { role: guessRole(file.name, this.hasStoredModel || this.of("model").length > 0) };
      entry.file = file;
      if (!namesake) this.#entries.push(entry);
      this.#assign(entry, entry.role);
    }
    this.#changed();
  }

  /** There is one file for each role but external data. */
  #assign(entry, role) {
    entry.role = role;
    this.#entries = this.#entries.filter((other) => other === entry || role === "data" || other.role !== role);
  }

  #changed() {
    const assign = (entry) => (role) => (this.#assign(entry, role), this.#changed());
    const remove = (entry) => () => (this.#entries.splice(this.#entries.indexOf(entry), 1), this.#changed());
    const columns = [
      ["File", ({ file }) => h("code", file.name)],
      ["Size", ({ file }) => bytes(file.size), ".number"],
      ["Use as", (entry) => select(ROLES, entry.role, assign(entry), { ariaLabel: `Use ${entry.file.name} as`, "data-key": entry.file.name }), ".number"],
      ["", (entry) => button("✕", remove(entry), ".quiet.small", { ariaLabel: `Remove ${entry.file.name}` }), ".number"],
    ];
    refill(this.#list, table(columns, this.#entries));
    this.#list.hidden = !this.#entries.length;
    this.onchange();
  }
}

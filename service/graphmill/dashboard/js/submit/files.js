/** The chosen files, and what each is for. */
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { button, cross, select, table } from "../widgets.js";

/** By the name of the form field that carries it. */
const ROLES = { model: "Model", data: "External data", profile: "Profile", samples: "Sample inputs" };

/** @typedef {{role: string, file?: File}} Entry Without a file, it stands for what the earlier job had in that role. */

/** Only a first guess, which the user can change: the service tells formats by their content. */
function guessRole(/** @type {string} */ name, /** @type {boolean} */ hasModel) {
  if (/\.npz$/i.test(name)) return "samples";
  if (/\.(csv|tsv)$/i.test(name)) return "profile";
  if (/\.(onnx|onnxtxt|onnxtext|pbtxt|textproto|txtpb|prototxt)$/i.test(name)) return "model";
  if (/[._](data|bin|weights?)$/i.test(name)) return "data";
  if (!hasModel) return "model";
  return /\.(json|txt)$/i.test(name) ? "profile" : "data";
}

export class Files {
  /** @param {import("../types.js").Job} [earlier] The job that is run again. */
  constructor(earlier) {
    this.earlier = earlier;
    /** @type {Entry[]} */
    this.entries = ["profile", "samples"].filter((role) => earlier?.[`has_${role}`]).map((role) => ({ role }));
  }

  /** @param {string} role */
  of(role) {
    return this.entries.filter((entry) => entry.role === role && entry.file).map((entry) => entry.file);
  }

  /** The roles in which the earlier job's files are used. */
  get kept() {
    return this.entries.filter((entry) => !entry.file).map((entry) => entry.role);
  }

  /** @param {File[]} files */
  add(files) {
    const isSureModel = (file) => Number(guessRole(file.name, true) === "model");
    for (const file of files.toSorted((a, b) => isSureModel(b) - isSureModel(a))) {
      const namesake = this.entries.find((entry) => entry.file?.name === file.name);
      const entry = namesake ?? { role: guessRole(file.name, Boolean(this.earlier) || this.of("model").length > 0) };
      entry.file = file;
      if (!namesake) this.entries.push(entry);
      this.assign(entry, entry.role);
    }
  }

  /** There is one file for each role but external data. @param {Entry} entry @param {string} role */
  assign(entry, role) {
    entry.role = role;
    this.entries = this.entries.filter((other) => other === entry || role === "data" || other.role !== role);
  }

  /** @param {Entry} entry */
  remove(entry) {
    this.entries = this.entries.filter((other) => other !== entry);
  }
}

/** A button that opens the system's choice of files. @param {string} text @param {(files: File[]) => unknown} use */
export function fileButton(text, use) {
  function onclick() {
    const input = Object.assign(document.createElement("input"), { type: "file" });
    input.onchange = () => use([...input.files]);
    input.click();
  }
  return button(text, onclick);
}

/** @param {Files} files @param {{add: (files: File[]) => unknown, useExample: () => unknown}} actions */
export function dropZone({ earlier }, { add, useExample }) {
  function onchange({ target }) {
    add([...target.files]);
    target.value = "";
  }
  return h(
    ".drop",
    h("h2", earlier ? "Drop external data, samples, a profile or another model here" : "Drop a model here"),
    h("p.muted", "ONNX, graph JSON, a TensorFlow GraphDef or a GE dump. Add its external data, samples (.npz), a profile or a target."),
    h(
      ".row",
      button("Choose files…", () => document.getElementById("files").click()),
      !earlier && button("Use the example model", useExample, ".quiet"),
      h("input", { id: "files", type: "file", multiple: true, hidden: true, onchange }),
    ),
  );
}

/** @param {Files} files @param {() => void} changed */
export function fileList(files, changed) {
  const nameOf = (/** @type {Entry} */ { file, role }) => file?.name ?? `the earlier job's ${ROLES[role].toLowerCase()}`;
  function assign(entry, role) {
    files.assign(entry, role);
    changed();
  }
  function remove(entry) {
    files.remove(entry);
    changed();
  }
  const role = (entry) => select(Object.entries(ROLES), entry.role, (role) => assign(entry, role), { ariaLabel: `Use ${nameOf(entry)} as` });
  const columns = [
    ["File", (entry) => (entry.file ? h("code", nameOf(entry)) : `Kept: ${nameOf(entry)}`)],
    ["Size", ({ file }) => file && bytes(file.size), ".number"],
    ["Use as", (entry) => (entry.file ? role(entry) : ROLES[entry.role]), ".number"],
    ["", (entry) => cross(`Remove ${nameOf(entry)}`, () => remove(entry)), ".number"],
  ];
  return files.entries.length > 0 && h(".card", table(columns, files.entries, nameOf));
}

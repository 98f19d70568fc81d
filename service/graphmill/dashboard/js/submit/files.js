/** The chosen files, and what each is for. */
import { byId, h } from "../dom.js";
import { bytes } from "../format.js";
import { button, cross, select, table } from "../widgets.js";

/** By the name of the form field that carries it. @type {Record<string, string>} */
const ROLES = { model: "Model", data: "External data", profile: "Profile", samples: "Sample inputs" };

/** @typedef {{role: string, file?: File}} Entry Without a file, it stands for what the earlier job had in that role. */

const HEAD_BYTES = 2 ** 16;

/** The role that a file's name or its first bytes give away, if any. The user can change it. @param {File} file */
async function evidentRole(file) {
  const { name } = file;
  if (/\.npz$/i.test(name)) return "samples";
  if (/\.(csv|tsv)$/i.test(name)) return "profile";
  if (/\.(onnx|onnxtxt|onnxtext|pbtxt|textproto|txtpb|prototxt|pb)$/i.test(name)) return "model";
  if (/[._](data|bin|weights?)$/i.test(name)) return "data";
  const head = /\.json$/i.test(name) ? await file.slice(0, HEAD_BYTES).text().catch(() => "") : "";
  return /"nodes"\s*:\s*\[/.test(head) ? "model" : null;
}

export class Files {
  /** The latest is last. Those that a later one has replaced stay here, in case its role was guessed wrongly. @type {Entry[]} */
  #all;

  /** @param {Job} [earlier] The job that is run again. */
  constructor(earlier) {
    this.earlier = earlier;
    this.#all = /** @type {const} */ (["profile", "samples"]).filter((role) => earlier?.[`has_${role}`]).map((role) => ({ role }));
  }

  /** The files in use: all external data, and the latest file in each other role. */
  get entries() {
    const latest = new Map(this.#all.map((entry) => [entry.role, entry]));
    return this.#all.filter((entry) => entry.role === "data" || entry === latest.get(entry.role));
  }

  /** @param {string} role */
  of(role) {
    return this.entries.filter((entry) => entry.role === role).flatMap((entry) => entry.file ?? []);
  }

  /** The roles in which the earlier job's files are used. */
  get kept() {
    return this.entries.filter((entry) => !entry.file).map((entry) => entry.role);
  }

  /** A file replaces one of the same name, and takes its role. @param {File[]} files */
  async add(files) {
    const roles = await Promise.all(files.map(evidentRole));
    for (const [at, file] of files.entries()) {
      const hasModel = this.earlier || roles.includes("model") || this.of("model").length > 0;
      const guess = !hasModel ? "model" : /\.(json|txt)$/i.test(file.name) ? "profile" : "data";
      const namesake = this.#all.find((entry) => entry.file?.name === file.name);
      this.assign(Object.assign(namesake ?? { role: roles[at] ?? guess }, { file }));
    }
  }

  /** @param {Entry} entry @param {string} role */
  assign(entry, role = entry.role) {
    entry.role = role;
    this.#all = [...this.#all.filter((other) => other !== entry), entry];
  }

  /** The files that it had replaced do not come back. @param {Entry} entry */
  remove(entry) {
    this.#all = this.#all.filter((other) => (entry.role === "data" ? other !== entry : other.role !== entry.role));
  }
}

/** A button that opens the system's choice of files. @param {string} text @param {(files: File[]) => unknown} use */
export function fileButton(text, use) {
  function onclick() {
    const input = Object.assign(document.createElement("input"), { type: "file" });
    input.onchange = () => use([...(input.files ?? [])]);
    input.click();
  }
  return button(text, onclick);
}

/** @param {Files} files @param {{add: (files: File[]) => unknown, useExample: () => unknown}} actions */
export function dropZone({ earlier }, { add, useExample }) {
  function onchange(/** @type {FieldEvent} */ { target }) {
    add([...(target.files ?? [])]);
    target.value = "";
  }
  return h(
    ".drop",
    h("h2", earlier ? "Drop external data, samples, a profile or another model here" : "Drop a model here"),
    h("p.muted", "ONNX, graph JSON, a TensorFlow GraphDef or a GE dump. Add its external data, samples (.npz), a profile or a target."),
    h(
      ".row",
      button("Choose files…", () => byId("files").click()),
      !earlier && button("Use the example model", useExample, ".quiet"),
      h("input", { id: "files", type: "file", multiple: true, hidden: true, onchange }),
    ),
  );
}

/** @param {Files} files @param {() => void} changed */
export function fileList(files, changed) {
  const nameOf = (/** @type {Entry} */ { file, role }) => file?.name ?? `the earlier job's ${ROLES[role].toLowerCase()}`;
  function assign(/** @type {Entry} */ entry, /** @type {string} */ role) {
    files.assign(entry, role);
    changed();
  }
  function remove(/** @type {Entry} */ entry) {
    files.remove(entry);
    changed();
  }
  const role = (/** @type {Entry} */ entry) => select(Object.entries(ROLES), entry.role, (role) => assign(entry, role), { ariaLabel: `Use ${nameOf(entry)} as` });
  /** @type {Column<Entry>[]} */
  const columns = [
    ["File", (entry) => (entry.file ? h("code", nameOf(entry)) : `Kept: ${nameOf(entry)}`)],
    ["Size", ({ file }) => file && bytes(file.size), ".number"],
    ["Use as", (entry) => (entry.file ? role(entry) : ROLES[entry.role]), ".number"],
    ["", (entry) => cross(`Remove ${nameOf(entry)}`, () => remove(entry)), ".number"],
  ];
  return files.entries.length > 0 && h(".card", table(columns, files.entries, nameOf));
}

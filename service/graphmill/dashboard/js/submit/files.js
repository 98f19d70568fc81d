/** The chosen files, and what each is for. */
/** @import { Draft } from "./draft.js" */
import { byId, h } from "../dom.js";
import { bytes, plural } from "../format.js";
import { button, cross, select, table } from "../widgets.js";
import { refusing } from "./controls.js";
import { chosenFolder, Folder } from "./folder.js";

/** By the name of the form field that carries it. A target goes into the spec. @type {Record<string, string>} */
const ROLES = { model: "Model", data: "External data", profile: "Profile", samples: "Sample inputs", target: "Target" };

/** @typedef {{role: string, file?: Chosen, fault?: string}} Entry Without a file, it stands for what the earlier job had in that role. */

const MEDIA = /\.(jpe?g|png|webp|bmp|gif|tiff?|wav|flac)$/i;
const TEXTS = /\.(txt|csv|tsv|jsonl)$/i;
const HEAD_BYTES = 2 ** 16;
const MOST_TARGET_BYTES = 2 ** 22;

/** The role that a file's name or its first bytes give away, if any. The user can change it. @param {Chosen} file */
async function evidentRole(file) {
  const { name } = file;
  if (file instanceof Folder) return file.members.some(([path]) => /\.onnx$/i.test(path)) ? "model" : "samples";
  if (/\.(npz|zip|jsonl)$/i.test(name)) return "samples";
  if (/\.(csv|tsv)$/i.test(name)) return "profile";
  if (/\.(onnx|onnxtxt|onnxtext|pbtxt|textproto|txtpb|prototxt|pb)$/i.test(name)) return "model";
  if (/[._](data|bin|weights?)$/i.test(name)) return "data";
  if (!/\.(json|txt)$/i.test(name)) return null;
  const head = await file.slice(0, HEAD_BYTES).text().catch(() => "");
  if (/\.txt$/i.test(name)) return /^\s*(graph|node|op)\s*\{|\bir_version\s*:/m.test(head) ? "model" : "profile";
  if (/"nodes"\s*:\s*\[\s*[{\]]|"task_graph"\s*:/.test(head)) return "model";
  // A profile in JSON is a trace. What is neither that nor a graph is a target, even if it cannot be read.
  if (/^\s*\[|"traceEvents"\s*:/.test(head)) return "profile";
  return file.size > HEAD_BYTES && !/"(ops|limits)"\s*:/.test(head) ? null : "target";
}

/** @param {Chosen} file */
async function readTarget(file) {
  if (file instanceof Folder) throw new Error("it is a folder");
  if (file.size > MOST_TARGET_BYTES) throw new Error("it is too large");
  const value = JSON.parse(await file.text());
  if (value?.constructor !== Object) throw new Error("it is not a JSON object");
  return value;
}

export class Files {
  /** The latest is last. Those that a later one has replaced stay here, in case its role was guessed wrongly. @type {Entry[]} */
  #all;
  earlierIsFolder = false;

  /** @param {Draft} draft @param {Job} [earlier] The job that is run again. */
  constructor(draft, earlier) {
    this.draft = draft;
    this.earlier = earlier;
    this.#all = /** @type {const} */ (["profile", "samples"]).filter((role) => earlier?.[`has_${role}`]).map((role) => ({ role }));
    if (earlier && draft.hasOwnTarget) this.#all.push({ role: "target" });
  }

  /** The files in use: all external data, and the latest file in each other role. A target is in use while the spec has it. */
  get entries() {
    const latest = new Map(this.#all.map((entry) => [entry.role, entry]));
    const isInUse = (/** @type {Entry} */ { role, fault }) => role !== "target" || fault || this.draft.hasOwnTarget;
    return this.#all.filter((entry) => entry.role === "data" || (entry === latest.get(entry.role) && isInUse(entry)));
  }

  /** @param {string} role */
  of(role) {
    return this.entries.filter((entry) => entry.role === role).flatMap((entry) => entry.file ?? []);
  }

  /** The roles in which the earlier job's files are used. */
  get kept() {
    return this.entries.filter((entry) => !entry.file && entry.role !== "target").map((entry) => entry.role);
  }

  /** Whether the model is a whole folder. */
  get isFolder() {
    const [model] = this.of("model");
    return model ? model instanceof Folder : this.earlierIsFolder;
  }

  /** A file replaces one of the same name, and takes its role. Loose images or recordings become one folder. @param {Chosen[]} chosen @param {string} [role] */
  async add(chosen, role) {
    const media = chosen.flatMap((file) => (file instanceof File && MEDIA.test(file.name) ? [file] : []));
    const files = chosen.filter((file) => file instanceof Folder || !MEDIA.test(file.name));
    if (media.length) files.push(new Folder("samples", media.map((file) => [file.name, file])));
    const roles = await Promise.all(files.map((file) => role ?? evidentRole(file)));
    for (const [at, file] of files.entries()) {
      const hasModel = this.earlier || roles.includes("model") || this.of("model").length > 0;
      const guess = !hasModel ? "model" : /\.json$/i.test(file.name) ? "profile" : "data";
      const namesake = this.#all.find((entry) => entry.file?.name === file.name);
      await this.assign(Object.assign(namesake ?? { role: roles[at] ?? guess }, { file }), role);
    }
    // A folder takes no profile, so beside one a text file holds samples, whichever of them came first.
    if (this.isFolder) for (const entry of this.#all) if (entry.file instanceof File && TEXTS.test(entry.file.name)) entry.role = "samples";
  }

  /** @param {Entry} entry @param {string} role */
  async assign(entry, role = entry.role) {
    if (entry.role === "target" && role !== "target") this.remove(entry);
    Object.assign(entry, { role, fault: undefined });
    if (role === "target" && entry.file) {
      const refuse = (/** @type {Error} */ { message }) => Object.assign(entry, { fault: `It cannot be read as a target: ${message}` });
      await readTarget(entry.file).then((conditions) => this.draft.chooseTarget(conditions), refuse);
    }
    this.#all = [...this.#all.filter((other) => other !== entry), entry];
  }

  /** The files that it had replaced do not come back. @param {Entry} entry */
  remove(entry) {
    if (entry.role === "target" && this.draft.hasOwnTarget) this.draft.removeTarget();
    if (entry.role === "data") this.#all = this.#all.filter((other) => other !== entry);
    else this.forget(entry.role);
  }

  /** @param {string} role */
  forget(role) {
    this.#all = this.#all.filter((other) => other.role !== role);
  }
}

/** A button that opens the system's choice of a file, or of a folder. @param {string} text @param {(files: Chosen[]) => unknown} use */
export function fileButton(text, use, webkitdirectory = false) {
  function onclick() {
    const input = Object.assign(document.createElement("input"), { type: "file", webkitdirectory });
    input.onchange = () => {
      const files = [...(input.files ?? [])];
      if (files.length) use(webkitdirectory ? [chosenFolder(files)] : files);
    };
    input.click();
  }
  return button(text, onclick);
}

/** @param {Files} files @param {{add: (files: Chosen[]) => unknown, useExample: () => unknown}} actions */
export function dropZone({ earlier }, { add, useExample }) {
  function onchange(/** @type {FieldEvent} */ { target }) {
    add([...(target.files ?? [])]);
    target.value = "";
  }
  return h(
    ".drop",
    h("h2", earlier ? "Drop external data, samples, a profile or another model here" : "Drop a model or its folder here"),
    h("p.muted", "With a folder, add a text file, images or recordings as samples. With one file (ONNX, graph JSON, a TensorFlow GraphDef or a GE dump), add its external data, samples (.npz), a profile or a target."),
    h(
      ".row",
      button("Choose files…", () => byId("files").click()),
      fileButton("Choose a folder…", add, true),
      !earlier && button("Use the example model", useExample, ".quiet"),
      h("input", { id: "files", type: "file", multiple: true, hidden: true, onchange }),
    ),
  );
}

/** @param {Files} files @param {() => void} changed */
export function fileList(files, changed) {
  const nameOf = (/** @type {Entry} */ { file, role }) => file?.name ?? `the earlier job's ${ROLES[role].toLowerCase()}`;
  const assign = (/** @type {Entry} */ entry, /** @type {string} */ role) => files.assign(entry, role).then(changed);
  function remove(/** @type {Entry} */ entry) {
    files.remove(entry);
    changed();
  }
  const role = (/** @type {Entry} */ entry) =>
    select(roles(entry), entry.role, (role) => assign(entry, role), { ariaLabel: `Use ${nameOf(entry)} as`, after: refusing(entry.fault) });
  const usesProfile = files.draft.runs("streams") || files.draft.get(["partition", "by"]) === "stages";
  function caution(/** @type {Entry} */ { fault, role, file }) {
    if (role === "profile" && !usesProfile) return "Only Streams, and Partition by stages, read a profile. If these are samples, drop the model's whole folder.";
    const isRaw = role === "samples" && file && !/\.npz$/i.test(file.name) && files.of("model")[0] instanceof File;
    return isRaw ? "Texts, images and recordings need the model's whole folder, with its tokenizer or processor." : fault;
  }
  const roles = (/** @type {Entry} */ { file }) => Object.entries(ROLES).filter(([role]) => file instanceof File || ["model", "samples"].includes(role));
  /** @type {Column<Entry>[]} */
  const columns = [
    ["File", (entry) => [entry.file ? h("code", nameOf(entry)) : `Kept: ${nameOf(entry)}`, caution(entry) && h("p.caution", caution(entry))]],
    ["Size", ({ file }) => file && [file instanceof Folder && `${plural(file.members.length, "file")}, `, bytes(file.size)], ".number"],
    ["Use as", (entry) => (entry.file ? role(entry) : ROLES[entry.role]), ".number"],
    ["", (entry) => cross(`Remove ${nameOf(entry)}`, () => remove(entry)), ".number"],
  ];
  return files.entries.length > 0 && h(".card", table(columns, files.entries, nameOf));
}

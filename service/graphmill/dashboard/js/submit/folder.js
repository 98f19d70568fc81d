/** A folder that was dropped or chosen: a model with its config and tokenizer, or samples. */
import { request } from "../api.js";

/** A browser hashes a file in memory, and only under HTTPS or on localhost. Other files are simply sent. */
const MOST_HASHED_BYTES = 2 ** 30;
const MOST_ZIPPED = { files: 2 ** 16 - 1, bytes: 2 ** 32 - 2 ** 26 };
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => [...Array(8)].reduce((crc) => (crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1), byte));

const isShown = (/** @type {string} */ name) => !name.startsWith(".") && name !== "__MACOSX";

export class Folder {
  /** @type {File | undefined} */
  #zip;

  /** @param {string} name @param {[string, File][]} members Each with its path in the folder. Hidden ones are left out. */
  constructor(name, members) {
    this.name = name;
    this.members = members.filter(([path]) => path.split("/").every(isShown)).sort(([a], [b]) => (a < b ? -1 : 1));
    this.size = this.members.reduce((sum, [, file]) => sum + file.size, 0);
  }

  /** The form that stores it. Files that the project already has are only named. @param {AbortSignal} signal */
  async form(signal) {
    const digests = new Map();
    for (const [path, file] of crypto.subtle ? this.members : []) {
      signal.throwIfAborted();
      if (file.size <= MOST_HASHED_BYTES) digests.set(path, await sha256(file));
    }
    const question = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ digests: [...digests.values()] }), signal };
    const missing = new Set((await (await request("v1/graphs/missing", question)).json()).digests);
    const stored = new Map([...digests].filter(([, digest]) => !missing.has(digest)));
    const form = new FormData();
    form.append("stored", JSON.stringify(Object.fromEntries(stored)));
    for (const [path, file] of this.members) if (!stored.has(path)) form.append("file", file, path);
    return form;
  }

  /** A job takes its samples as one file. Nothing is compressed, and the same files give the same bytes. */
  async zipped() {
    if (this.members.length > MOST_ZIPPED.files || this.size > MOST_ZIPPED.bytes) throw new RangeError(`${this.name} is too large to pack here. Drop a zip file of it`);
    this.#zip ??= new File(await zipParts(this.members), `${this.name}.zip`);
    return this.#zip;
  }
}

/** The files and folders of a drop. The browser offers them only while the event is handled. @param {DataTransfer} transfer */
export function dropped({ items }) {
  const files = [...items].filter(({ kind }) => kind === "file").map((item) => /** @type {const} */ ([item.webkitGetAsEntry(), /** @type {File} */ (item.getAsFile())]));
  return Promise.all(files.map(async ([entry, file]) => (entry?.isDirectory ? new Folder(entry.name, await membersOf(entry, "")) : file)));
}

/** What a file input with `webkitdirectory` gives. @param {File[]} files */
export function chosenFolder(files) {
  const [name] = files[0].webkitRelativePath.split("/");
  return new Folder(name, files.map((file) => [file.webkitRelativePath.slice(name.length + 1), file]));
}

/** @param {any} directory @param {string} prefix @returns {Promise<[string, File][]>} */
async function membersOf(directory, prefix) {
  const [reader, found] = [directory.createReader(), /** @type {[string, File][][]} */ ([])];
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let entries = await next(); entries.length; entries = await next()) {
    for (const entry of entries.filter((/** @type {FileSystemEntry} */ { name }) => isShown(name))) {
      const path = prefix + entry.name;
      found.push(entry.isDirectory ? await membersOf(entry, `${path}/`) : [[path, await new Promise((resolve, reject) => entry.file(resolve, reject))]]);
    }
  }
  return found.flat();
}

async function sha256(/** @type {File} */ file) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The records are those of PKWARE's APPNOTE, section 4.3. @param {[string, File][]} members */
async function zipParts(members) {
  const short = (/** @type {number[]} */ ...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
  const long = (/** @type {number[]} */ ...values) => values.flatMap((value) => short(value, value >>> 16));
  const [VERSION, UTF8_NAMES, STORED, MIDNIGHT, FIRST_DAY] = [20, 0x800, 0, 0, 0x21];
  const [parts, directory] = [/** @type {BlobPart[]} */ ([]), /** @type {Uint8Array<ArrayBuffer>[]} */ ([])];
  let offset = 0;
  for (const [path, file] of members) {
    const name = new TextEncoder().encode(path);
    const crc = ~new Uint8Array(await file.arrayBuffer()).reduce((crc, byte) => CRC_TABLE[(crc ^ byte) & 255] ^ (crc >>> 8), -1);
    const shared = [...short(VERSION, UTF8_NAMES, STORED, MIDNIGHT, FIRST_DAY), ...long(crc, file.size, file.size), ...short(name.length, 0)];
    const header = Uint8Array.of(...long(0x04034b50), ...shared, ...name);
    directory.push(Uint8Array.of(...long(0x02014b50), ...short(VERSION), ...shared, ...short(0, 0, 0), ...long(0, offset), ...name));
    parts.push(header, file);
    offset += header.length + file.size;
  }
  const directoryBytes = directory.reduce((sum, record) => sum + record.length, 0);
  const end = Uint8Array.of(...long(0x06054b50), ...short(0, 0, members.length, members.length), ...long(directoryBytes, offset), ...short(0));
  return [...parts, ...directory, end];
}

/** The public API. Paths are relative, so that the service can live under a proxy's prefix. */

export class Problem extends Error {
  constructor(/** @type {number} */ status, /** @type {{detail?: string} | null} */ body) {
    super(body?.detail ?? (status ? `The service answered with status ${status}.` : "The service cannot be reached."));
    this.status = status;
    if (status === 401) window.dispatchEvent(new Event("unauthorized"));
  }
}

export function withQuery(/** @type {string} */ path, /** @type {QueryValues} */ query = {}) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value ?? "")]);
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text ? `${path}?${text}` : path;
}

export async function request(/** @type {string} */ path, options = {}) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Problem(0, null);
  });
  if (!response.ok) throw new Problem(response.status, await response.json().catch(() => null));
  return response;
}

/** @param {string} path @param {QueryValues} [query] @param {AbortSignal} [signal] */
export const get = async (path, query, signal) => (await request(withQuery(path, query), { signal })).json();

export const post = async (/** @type {string} */ path, headers = {}) => (await request(path, { method: "POST", headers })).json();

/** Only XMLHttpRequest tells how far an upload has come. @param {string} path @param {FormData} form @param {(share: number) => void} onprogress @param {AbortSignal} signal */
export function upload(path, form, onprogress, signal, headers = {}) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", path);
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    xhr.responseType = "json";
    xhr.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    xhr.onload = () => (xhr.status < 300 ? resolve(xhr.response) : reject(new Problem(xhr.status, xhr.response)));
    xhr.onerror = () => reject(new Problem(0, null));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => xhr.abort());
    signal.throwIfAborted();
    xhr.send(form);
  });
}

export const jobPath = (/** @type {string} */ id, rest = "") => `v1/jobs/${encodeURIComponent(id)}${rest}`;

export const artifactPath = (/** @type {string} */ id, /** @type {string} */ name) => jobPath(id, `/artifacts/${name.split("/").map(encodeURIComponent).join("/")}`);

/** For `catch`: shows a failure, unless the user has only moved on. @param {(error: Error) => void} show */
export const unlessAborted = (show) => (/** @type {Error} */ error) => {
  if (error.name === "AbortError") return;
  if (!(error instanceof Problem)) console.error(error);
  show(error);
};

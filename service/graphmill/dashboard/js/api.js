/** The public API. Paths are relative, so that the service can live under a proxy's prefix. */

export class Problem extends Error {
  constructor(status, body) {
    super(body?.detail ?? (status ? `The service answered with status ${status}.` : "The service cannot be reached."));
    this.status = status;
    if (status === 401) window.dispatchEvent(new Event("unauthorized"));
  }
}

export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text ? `${path}?${text}` : path;
}

export async function request(path, options = {}) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Problem(0);
  });
  if (!response.ok) throw new Problem(response.status, await response.json().catch(() => null));
  return response;
}

export const get = async (path, query, signal) => (await request(withQuery(path, query), { signal })).json();

export const post = async (path, headers) => (await request(path, { method: "POST", headers })).json();

/** Only XMLHttpRequest tells how far an upload has come. */
export function upload(path, form, onprogress, signal) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", path);
    xhr.responseType = "json";
    xhr.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    xhr.onload = () => (xhr.status < 300 ? resolve(xhr.response) : reject(new Problem(xhr.status, xhr.response)));
    xhr.onerror = () => reject(new Problem(0));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(form);
  });
}

export const jobPath = (id, rest = "") => `v1/jobs/${encodeURIComponent(id)}${rest}`;

export const artifactPath = (id, name) => jobPath(id, `/artifacts/${name.split("/").map(encodeURIComponent).join("/")}`);

/** For `catch`: shows a failure, unless the user has only moved on. */
export const unlessAborted = (show) => (error) => {
  if (error.name === "AbortError") return;
  if (!(error instanceof Problem)) console.error(error);
  show(error);
};

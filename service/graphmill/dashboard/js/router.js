/** All that a view shows is in the address, after the `#`: a path, and a query. */
import { withQuery } from "./api.js";

export function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s) ?? [];
  return { parts: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const href = (/** @type {string} */ path, /** @type {QueryValues} */ query = {}) => withQuery(`#/${path}`, query);

/** This view's address with some of its query changed. Null removes a key. @param {QueryValues} changes */
export function hrefWith(changes) {
  const { parts, query } = route();
  return href(parts.join("/"), { ...query, ...changes });
}

/** `replace` is for small steps, such as a selection, that the Back button should pass over. @param {string} target */
export function go(target, { replace = false } = {}) {
  if (replace) location.replace(target);
  else location.assign(target);
}

export const change = (/** @type {QueryValues} */ changes, options = {}) => go(hrefWith(changes), options);

/** `crypto.randomUUID` is missing outside HTTPS and localhost. */
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Identifies this entry of the browser's history. Back and Forward lead to the same id, and a link to a new one. @returns {string} */
export function visitId() {
  if (!history.state?.id) history.replaceState({ id: randomId() }, "");
  return history.state.id;
}

/** Work that ends later, in a form that a render function can use. */
import { unlessAborted } from "./api.js";
import { redraw } from "./screen.js";

/**
 * @template T
 * @typedef {{value?: T, error?: Error, done: Promise<void>}} Loading It has neither a value nor an error until it ends.
 */

/** Redraws the page when the promise settles. @template T @param {Promise<T>} promise @returns {Loading<T>} */
export function loading(promise) {
  const settle = (/** @type {Partial<Loading<T>>} */ outcome) => {
    Object.assign(result, outcome);
    redraw();
  };
  /** @type {Loading<T>} */
  const result = { done: promise.then((value) => settle({ value }), unlessAborted((error) => settle({ error }))) };
  return result;
}

/** Loads each thing once, when it is first asked for. */
export class Loader {
  /** @type {Map<string, Loading<any>>} */
  #kept = new Map();

  /** @template T @param {string} key @param {() => Promise<T>} load @returns {Loading<T>} */
  once(key, load) {
    const kept = this.#kept.get(key) ?? loading(load());
    this.#kept.set(key, kept);
    return kept;
  }

  /** Forgets the failures, so that the next render asks again. */
  retry() {
    for (const [key, { error }] of this.#kept) if (error) this.#kept.delete(key);
  }
}

/**
 * Makes a function's earlier calls abortable: each call gets a signal that the next call, or `outer`, aborts.
 * @template T
 * @param {AbortSignal} outer
 * @param {(signal: AbortSignal, ...values: any[]) => T} work
 * @returns {(...values: any[]) => T}
 */
export function latestOnly(outer, work) {
  let current = new AbortController();
  return (...values) => {
    current.abort();
    current = new AbortController();
    return work(AbortSignal.any([outer, current.signal]), ...values);
  };
}

const BUSY_POLL_MS = 700;
const IDLE_POLL_MS = 2500;

/**
 * Keeps an answer up to date while the page is in sight, and asks at once when the address changes.
 * After a failure, `value` is the last answer and `error` says why it is old.
 * @template T
 * @param {AbortSignal} outer
 * @param {(signal: AbortSignal) => Promise<T>} ask
 * @param {(value: T) => boolean} isBusy Whether the answer will soon change.
 */
export function polling(outer, ask, isBusy) {
  let timer = 0;
  const refresh = latestOnly(outer, async (signal) => {
    clearTimeout(timer);
    await ask(signal).then(
      (value) => signal.aborted || Object.assign(state, { value, error: undefined }),
      unlessAborted((error) => Object.assign(state, { error })),
    );
    if (signal.aborted) return;
    redraw();
    timer = setTimeout(() => document.hidden || refresh(), !state.error && state.value && isBusy(state.value) ? BUSY_POLL_MS : IDLE_POLL_MS);
  });
  /** @type {{value?: T, error?: Error, refresh: () => unknown}} */
  const state = { refresh };
  window.addEventListener("routechange", refresh, { signal: outer });
  document.addEventListener("visibilitychange", refresh, { signal: outer });
  refresh();
  return state;
}

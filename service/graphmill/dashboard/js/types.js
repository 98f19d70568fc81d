/**
 * The API's documents, for the type checker.
 * @typedef {any} Job
 * @typedef {any} Report
 * @typedef {Record<string, string>} Query The query of the page's address.
 */
export {};

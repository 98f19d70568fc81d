/**
 * The API's documents, for the type checker.
 * @typedef {object} Job
 * @property {string} id
 * @property {"queued" | "running" | "succeeded" | "failed" | "cancelled"} status
 * @property {string | null} stage
 * @property {{code: string, message: string} | null} error
 * @property {string[]} artifacts
 * @property {string} name
 * @property {string} graph_id
 * @property {Record<string, any>} spec
 * @property {boolean} has_profile
 * @property {boolean} has_samples
 * @property {string[]} labels
 * @property {number} priority
 * @property {boolean} cached
 * @property {number} attempts
 * @property {string | null} verdict
 * @property {number | null} warnings
 * @property {number | null} nodes_before
 * @property {number | null} nodes_after
 * @property {string} created_at
 * @property {string | null} started_at
 * @property {string | null} finished_at
 */

/**
 * @typedef {"state" | "optimize" | "rewrites" | "target" | "compress" | "partition" | "order" | "streams" | "memory" | "benchmark"} Section
 * @typedef {{code: string, message: string}} Warning
 * @typedef {{format: string, seconds?: Record<string, number>, warnings?: Warning[], verification: any} & Partial<Record<Section, any>>} Report
 * @typedef {Record<string, string>} Query The query of the page's address.
 */
export {};

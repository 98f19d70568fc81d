/** The same job as shell commands. */
import { byId, h } from "../dom.js";
import { session } from "../session.js";
import { button, card, toast } from "../widgets.js";

const quote = (/** @type {string} */ text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const join = (/** @type {(string | false | undefined)[]} */ lines) => lines.filter(Boolean).join(" \\\n  ");
const address = (/** @type {string} */ path) => new URL(path, document.baseURI).href;

/** curl gives commas and semicolons in a file's name a meaning, unless the name is in double quotes. @param {string} name */
const curlFile = (name) => (/^[\w.+-]+$/.test(name) && name !== "-" ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);

/** `files` and `fields` are [form field, text] pairs. @param {string[][]} files @param {string[][]} fields */
export function curlCommand(files, fields) {
  return join([
    `curl ${quote(address("v1/jobs?wait=600"))}`,
    session.tokens_required && '-H "Authorization: Bearer $GRAPHMILL_TOKEN"',
    ...files.map(([field, name]) => `-F ${quote(`${field}=@${curlFile(name)}`)}`),
    ...fields.map(([field, text]) => `--form-string ${quote(`${field}=${text}`)}`),
  ]);
}

/** It finds external data beside the model, and its token in GRAPHMILL_TOKEN. @param {string} model @param {string[][]} files @param {string[][]} fields */
export function graphmillCommand(model, files, fields) {
  const flags = [...files, ...fields].filter(([field]) => ["profile", "samples", "spec", "label", "priority", "runs_on", "baseline_job", "baseline_label"].includes(field));
  return join([
    `graphmill submit ${quote(model.startsWith("-") ? `./${model}` : model)}`,
    `--url ${quote(address(".").slice(0, -1))}`,
    ...flags.map(([field, text]) => `--${field.replace("_", "-")} ${quote(text)}`),
    "-o out",
  ]);
}

/** @param {Record<string, string>} commands By the name of the program. @param {string | false} note */
export function commandsCard(commands, note) {
  function copy(/** @type {string} */ name) {
    getSelection()?.selectAllChildren(byId(`${name}-command`));
    // Outside HTTPS and localhost there is no clipboard to write to, and the text stays selected.
    const written = navigator.clipboard?.writeText(commands[name]) ?? Promise.reject();
    written.then(() => toast("Copied"), () => toast("Press Ctrl+C to copy"));
  }
  const command = (/** @type {string[]} */ [name, text]) =>
    h(
      ".stack.tight",
      h(".row", h("h3.grow", name), button("Copy", () => copy(name), ".quiet.small", { ariaLabel: `Copy the ${name} command` })),
      h("pre.command", { id: `${name}-command`, ariaLabel: `${name} command` }, text),
    );
  return card("From a shell", null, h(".body.stack", Object.entries(commands).map(command), note && h("p.muted", note)));
}

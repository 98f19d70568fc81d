/** Plain words for the spec's keys and choices. A key that is not here is shown as the service's schema has it. */

/** By the key, or by `section.key`. Each is a label, and perhaps a note that replaces the schema's description. @type {Record<string, string[]>} */
export const FIELDS = {
  input_shapes: ["Input shapes", "Fixes these shapes in the result. A number pins a dim, a word names it, and ? keeps it."],
  dims: ["Pin named dims", "Gives the dims with these names a fixed size, in every input."],
  constants: ["Fix inputs", "Gives these inputs a fixed value, such as a rate or a flag. They are then inputs no more."],
  rebatch: ["Change the batch", "Turns a fixed first dim into a dynamic one with this name, or into this number."],
  inputs: ["Start at", "Cuts the model: these tensors become its inputs."],
  outputs: ["End at", "Cuts the model: these tensors become its outputs."],
  io_types: ["Change types"],
  external_data: ["Weights in a second file"],
  dump: ["Keep each stage's graph"],
  "order.inputs": ["Inputs"],
  "target.approximate": ["Allow approximations", "Replaces an op by a close formula where no exact one fits. The result lists each use."],
  "target.precision": ["Compute in", "Converts the model to float16, except around what would overflow."],
  "compress.goal": ["Make it", "The layers that gain the most for the least error are compressed first."],
  "compress.max_kl": ["Keep divergence below", "For logits and probabilities: the KL divergence from the original's. 0 means the same."],
  "compress.max_score_error": ["Keep score changes below"],
  "compress.outputs": ["What outputs are", "Corrects graphmill's finding, with logits, probabilities, scores, values or ignore."],
  "compress.min_cosine": ["Keep similarity above", "For other values: the cosine with the original's. If you type one, all outputs keep it."],
  "compress.min_top1": ["Keep top answers above", "For a classifier: the share of top answers that must stay the same, such as 0.98."],
  "compress.types": ["Number types"],
};

/** The names of choices, by `section.key`. @type {Record<string, Record<string, string>>} */
export const CHOICES = { "compress.goal": { speed: "faster", size: "smaller" } };

/** What to type, by the key. @type {Record<string, string>} */
export const EXAMPLES = { dims: "batch=1", constants: "sr=16000", rename: "input.1=image", io_types: "input_ids=int32", "compress.outputs": "out=logits" };

const NO_SUCH_OP = "Neither the model nor a built-in target has";

/**
 * For a list, by its key: what no list means, and the start of a warning about names that are not offered.
 * The lists with such a warning hold single words.
 * @type {Record<string, {unset?: string, unknown?: string}>}
 */
export const LISTS = {
  ops: { unset: "Every op", unknown: NO_SUCH_OP },
  exclude_ops: { unknown: NO_SUCH_OP },
  extra_ops: { unknown: NO_SUCH_OP },
  dtypes: { unset: "Every type", unknown: "Check the spelling of" },
  nodes: { unset: "Every node" },
  only: { unset: "Every rule", unknown: "There is no rule" },
  skip: { unknown: "There is no rule" },
};

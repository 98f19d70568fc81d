"""Exports a folder with optimum, and judges a result there. It runs in a Python that has optimum-onnx and torch.

python benchmarks/folders_in_optimum.py export NAME FOLDER
python benchmarks/folders_in_optimum.py judge NAME FOLDER RESULT TEXTS
"""

import json
import sys
import time
from pathlib import Path
from statistics import mean, median

MODELS = {  # the hub's name, the task, and what each line starts with
    "t5": ("google-t5/t5-small", "text2text-generation-with-past", "translate English to German: "),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past", ""),
}
NEW_TOKENS, GIVEN_TOKENS = 24, 3


def export(name: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(MODELS[name][0], partial := folder.with_suffix(".part"), task=MODELS[name][1], do_validation=False)
    partial.rename(folder)


def judge(name: str, original: Path, result: Path, texts: list[str]) -> dict[str, float]:
    """Both models follow one text after each line. `time` is the median ratio of their CPU times for that."""
    import onnxruntime
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    has_encoder, tokenizer = MODELS[name][1].startswith("text2text"), AutoTokenizer.from_pretrained(result)
    kind = ORTModelForSeq2SeqLM if has_encoder else ORTModelForCausalLM
    models = [kind.from_pretrained(folder, session_options=options) for folder in (original, result)]
    divergences, same, ratios = [], [], []
    for text in texts:
        inputs, logits, seconds = tokenizer(text, return_tensors="pt"), [], []
        if has_encoder:
            tokens = _generate(models[0], inputs, max_new_tokens=NEW_TOKENS).sequences[0]
        else:  # a small model's own text soon repeats, so it follows the line
            inputs, tokens = {key: ids[:, :GIVEN_TOKENS] for key, ids in inputs.items()}, inputs["input_ids"][0]
        for model in models:
            start = time.process_time()
            logits.append(torch.cat(_follow(model, inputs, tokens).logits).double().log_softmax(-1))
            seconds.append(time.process_time() - start)
        divergences += (logits[0].exp() * (logits[0] - logits[1])).sum(-1).tolist()
        same.append((logits[0].argmax(-1) == logits[1].argmax(-1)).tolist())
        ratios.append(seconds[1] / seconds[0])
    same_tokens = mean(step for steps in same for step in steps)
    return {"time": median(ratios), "kl": mean(divergences), "tokens": same_tokens, "texts": mean(map(all, same))}


def _follow(model, inputs, tokens):
    def only_next(_, so_far):
        return [int(tokens[len(so_far)])]

    return _generate(model, inputs, max_length=len(tokens), max_new_tokens=None, prefix_allowed_tokens_fn=only_next)


def _generate(model, inputs, **settings):
    greedy = {"num_beams": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return model.generate(**inputs, **greedy, **settings)


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's modules must not hide those of the libraries
    match sys.argv[1:]:
        case ["export", name, folder]:
            export(name, Path(folder))
        case ["judge", name, original, result, texts]:
            print(json.dumps(judge(name, Path(original), Path(result), Path(texts).read_text("utf-8").splitlines())))
        case _:
            sys.exit(__doc__)

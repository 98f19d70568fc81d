"""Tiny seeded models in folders, laid out as optimum exports them, and a decoding loop that needs no graphmill."""

import json

import numpy as np
import onnx
import onnxruntime

WORDS = ["<start>", "<end>", "<unknown>", *(f"w{number}" for number in range(45))]
WIDTH, POSITIONS = 64, 160
_HEADER = '<ir_version: 8, opset_import: ["": 17]>'
_PAST = ", ".join(f"float[batch, 1, past, {WIDTH}] past_key_values.0.decoder.{kind}" for kind in ("key", "value"))
_SOURCE_PAST = f"float[batch, 1, source, {WIDTH}] past_key_values.0.encoder.value"
_STATES = f"float[batch, source, {WIDTH}] encoder_hidden_states"
_TOKENS = "int64[batch, length] input_ids"
_OUTPUTS = "logits", "present.0.decoder.key", "present.0.decoder.value", "present.0.encoder.value"


def _weights():
    rng = np.random.default_rng(0)
    square = ("query", "key", "value", "mix", "cross", "source_in", "source_out")
    found = {name: rng.normal(size=(WIDTH, WIDTH)) / 8 for name in square}
    found |= {name: rng.normal(size=(len(WORDS), WIDTH)) for name in ("table", "source_table")}
    found |= {"places": rng.normal(size=(POSITIONS, WIDTH)), "bias": rng.normal(size=WIDTH)}
    found |= {"head": rng.normal(size=(WIDTH, len(WORDS))) / 4, "classes": rng.normal(size=(WIDTH, 2))}
    found["future"] = np.triu(np.full((POSITIONS, POSITIONS), -1e4), 1)
    numbers = {"zero": [0], "one": [1], "step": 1}
    return {name: array.astype("float32") for name, array in found.items()} | {
        name: np.array(value, "int64") for name, value in numbers.items()
    }


def _model(text):
    """The text's dotted names are written with two underscores, which every release of ONNX parses."""
    for name in ("past_key_values", "present"):
        for side in ("decoder", "encoder"):
            text = text.replace(f"{name}.0.{side}.", f"{name}__0__{side}__")
    model = onnx.parser.parse_model(_HEADER + text)
    graphs = [model.graph, *(one.g for node in model.graph.node for one in node.attribute if one.HasField("g"))]
    for graph in graphs:
        for value in (*graph.input, *graph.output):
            value.name = value.name.replace("__", ".")
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [name.replace("__", ".") for name in names]
    read = {name for graph in graphs for node in graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in _weights().items() if n in read)
    return model


def _decoder_nodes(own, outputs, *, has_past, has_source):
    """One layer of causal attention. With a source, each position also gets the mean of the encoder's states."""
    logits, keys, values, source = outputs
    lines = [
        "@words = Gather(table, input_ids)  @count = Shape<start=1>(input_ids)",
        "@seen = Shape<start=2, end=3>(past_key_values.0.decoder.key)" if has_past else "@seen = Identity(zero)",
        "@end = Add(@seen, @count)  @place = Slice(places, @seen, @end, zero)  @sum = Add(@words, @place)",
        "@x = Unsqueeze(@sum, one)  @q = MatMul(@x, query)  @k = MatMul(@x, key)  @v = MatMul(@x, value)",
        f"{keys} = Concat<axis=2>(past_key_values.0.decoder.key, @k)" if has_past else f"{keys} = Identity(@k)",
        f"{values} = Concat<axis=2>(past_key_values.0.decoder.value, @v)" if has_past else f"{values} = Identity(@v)",
        f"@kt = Transpose<perm=[0, 1, 3, 2]>({keys})  @scores = MatMul(@q, @kt)",
        "@rows = Slice(future, @seen, @end, zero)  @mask = Slice(@rows, zero, @end, one)",
        f"@masked = Add(@scores, @mask)  @soft = Softmax(@masked)  @seen_values = MatMul(@soft, {values})",
        "@mixed = MatMul(@seen_values, mix)  @biased = Add(@mixed, bias)  @own = Add(@biased, @x)",
    ]
    if not has_source:
        lines.append("@y = Tanh(@own)")
    else:
        cached = "past_key_values.0.encoder.value" if has_past else source
        lines += [] if has_past else [f"@s = MatMul(encoder_hidden_states, cross)  {source} = Unsqueeze(@s, one)"]
        lines.append(f"@mean = ReduceMean<axes=[2]>({cached})  @both = Add(@own, @mean)  @y = Tanh(@both)")
    lines.append(f"@flat = Squeeze(@y, one)  {logits} = MatMul(@flat, head)")
    return "\n".join(lines).replace("@", own)


def _declared(names):
    return ", ".join(f"float[{'?, ' * (2 if 'logits' in name else 3)}?] {name}" for name in names)


def decoder(*, has_past=True, has_source=False):
    source = [_SOURCE_PAST if has_past else _STATES] * has_source
    outputs = _declared(_OUTPUTS[: 3 + (has_source and not has_past)])
    nodes = _decoder_nodes("t_", _OUTPUTS, has_past=has_past, has_source=has_source)
    return _model(f"decoder ({', '.join([_TOKENS, *[_PAST] * has_past, *source])}) => ({outputs}) {{ {nodes} }}")


def merged_decoder():
    branches = []
    for branch, has_past in (("then", True), ("else", False)):
        names = [f"{branch}_{name}" for name in ("logits", "keys", "values", "source")]
        nodes = _decoder_nodes(f"{branch}_t_", names, has_past=has_past, has_source=True)
        dummy = f"{names[3]} = Slice(past_key_values.0.encoder.value, zero, zero, zero)" * has_past
        branches.append(f"{branch}_branch = {branch}_body () => ({_declared(names)}) {{ {nodes} {dummy} }}")
    inputs = ", ".join([_TOKENS, _STATES, _PAST, _SOURCE_PAST, "bool[1] use_cache_branch"])
    choice = f"{', '.join(_OUTPUTS)} = If(use_cache_branch) <{', '.join(branches)}>"
    return _model(f"merged ({inputs}) => ({_declared(_OUTPUTS)}) {{ {choice} }}")


_ENCODING = "e = Gather(source_table, input_ids)  h = MatMul(e, source_in)  t = Tanh(h)"


def encoder():
    output = f"float[batch, length, {WIDTH}] last_hidden_state"
    return _model(f"encoder ({_TOKENS}) => ({output}) {{ {_ENCODING} last_hidden_state = MatMul(t, source_out) }}")


def classifier():
    nodes = f"{_ENCODING} same = Identity(t)  m = ReduceMean<axes=[1], keepdims=0>(same)  logits = MatMul(m, classes)"
    return _model(f"classifier ({_TOKENS}) => (float[batch, 2] logits) {{ {nodes} }}")


def translator():
    return {
        "encoder_model.onnx": encoder(),
        "decoder_model.onnx": decoder(has_past=False, has_source=True),
        "decoder_with_past_model.onnx": decoder(has_source=True),
        "decoder_model_merged.onnx": merged_decoder(),
    }


def write_folder(folder, models, **config):
    """Adds a configuration, and a tokenizer that splits at spaces."""
    for name, model in models.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    files = {
        "config.json": {"vocab_size": len(WORDS), "max_position_embeddings": POSITIONS, **config},
        "generation_config.json": {"decoder_start_token_id": 0, "eos_token_id": 1},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unknown>"},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def prompts(count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(3, len(WORDS), (1, rng.integers(3, 8))) for _ in range(count)]


def sentence(tokens):
    return " ".join(WORDS[token] for token in np.ravel(tokens))


def write_prompts(path, count):
    np.savez(path, **{f"{number}/input_ids": tokens for number, tokens in enumerate(prompts(count))})
    return path


class Translator:
    """Runs the encoder and the two halves of the decoder, or the merged one."""

    def __init__(self, folder, *, merged):
        names = ("decoder_model_merged",) * 2 if merged else ("decoder_model", "decoder_with_past_model")
        self._sessions = [onnxruntime.InferenceSession(folder / f"{name}.onnx") for name in ("encoder_model", *names)]

    def logits(self, prompt, steps, forced=None):
        encoder, first, later = self._sessions
        state = {name.replace("present", "past_key_values"): np.zeros((1, 1, 0, WIDTH), "f4") for name in _OUTPUTS}
        state["encoder_hidden_states"], token, rows = encoder.run(None, {"input_ids": prompt})[0], 0, []
        for step in range(steps):
            state |= {"input_ids": np.array([[token]], "int64"), "use_cache_branch": np.array([step > 0])}
            session = later if step else first
            logits, *cache = session.run(None, {value.name: state[value.name] for value in session.get_inputs()})
            for name, array in zip(_OUTPUTS[1 : 3 if step else 4], cache, strict=False):
                state[name.replace("present", "past_key_values")] = array
            rows.append(logits[0, -1])
            token = rows[-1].argmax() if forced is None else forced[step]
        return np.array(rows, "float64")


def mean_kl(expected, actual):
    before, after = (rows - np.logaddexp.reduce(rows, -1, keepdims=True) for rows in (expected, actual))
    return (np.exp(before) * (before - after)).sum(-1).mean()

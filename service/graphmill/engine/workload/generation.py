"""Drives a decoder or an encoder-decoder through real steps, with its cache. The subprocess imports this module too.

The inputs have the names that optimum and onnxruntime-genai give them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphmill.engine.runtime.protocol import Description, Runtime, Session, Settings, Values

Tokens = NDArray[Any]
CACHE_SWITCH, ENCODER_STATES, ENCODER_MASK = "use_cache_branch", "encoder_hidden_states", "encoder_attention_mask"
_PAST, _PRESENT = "past_key_values", "present"
_KNOWN_INPUTS = {"input_ids", "attention_mask", "decoder_attention_mask", "position_ids", "cache_position"}
_KNOWN_INPUTS |= {"token_type_ids", CACHE_SWITCH, ENCODER_STATES, ENCODER_MASK}
_FILE_NAME = re.compile(r"(.*?)(encoder_model|decoder_model_merged|decoder_with_past_model|decoder_model)([^/]*)")
_JUDGED_PROMPT_POSITIONS = 32
DECODER = "decoder/"
"""In the feed of a whole text, the decoder's inputs have this in front of their names."""


class Input(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]


class Signature(NamedTuple):
    name: str
    """The model's path in its folder."""
    inputs: Mapping[str, Input]
    outputs: Sequence[str]

    @property
    def cache(self) -> list[str]:
        return [name for name in self.inputs if name.startswith(_PAST)]

    @property
    def is_decoder(self) -> bool:
        is_known = self.inputs.keys() <= {*_KNOWN_INPUTS, *self.cache} and "input_ids" in self.inputs
        has_state = ENCODER_STATES in self.inputs or any(name.startswith(_PRESENT) for name in self.outputs)
        return is_known and has_state and "logits" in self.outputs

    def fitted(self, values: Values) -> Values:
        """Returns the values that the model has inputs for, in their dtypes."""
        return {name: np.asarray(values[name], one.dtype) for name, one in self.inputs.items() if name in values}

    def step(self, tokens: Tokens, seen: int, state: Values) -> Values:
        """Returns a decoder's feed for the tokens after the first `seen`, which are in the cache that `state` holds."""
        new, positions, mask = tokens[:, seen:], np.arange(seen, tokens.shape[1]), np.ones_like(tokens)
        values = {"input_ids": new, "attention_mask": mask, "decoder_attention_mask": mask, CACHE_SWITCH: [seen > 0]}
        values |= {"cache_position": positions, "position_ids": np.tile(positions, (len(new), 1))}
        values["token_type_ids"] = np.zeros_like(new)
        for name in () if seen else self.cache:
            values[name] = np.zeros([len(new), *(size or 0 for size in self.inputs[name].shape[1:])])
        return self.fitted(state | values)


class Completion(NamedTuple):
    """A prompt, and what follows it. Each array has a batch axis."""

    source: Values
    """The feed of the encoder, if there is one."""
    tokens: Tokens
    """All that the decoder has read or written."""
    start: int
    """The number of tokens that it was given."""

    @property
    def written(self) -> list[int]:
        return list(self.tokens[0, self.start :].tolist())


@dataclass(frozen=True)
class Generator:
    """The models that write a text together. One decoder may take the `first` step and the `later` ones."""

    encoder: Signature | None
    first: Signature
    later: Signature

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(model.name for model in (self.encoder, self.first, self.later) if model))

    def spans(self, start: int, end: int) -> dict[str, tuple[int, int]]:
        """Returns the positions of the logits that are judged, by name. A budget holds for each span by itself."""
        spans = {"logits": (start - 1, end), "late_logits": (end - -(-(end - start + 1) // 4), end)}
        return spans if self.encoder else spans | {"prompt_logits": (max(start - _JUDGED_PROMPT_POSITIONS, 0), start)}

    def feed(self, text: Completion) -> Values:
        """Returns the feed on which a `GeneratorSession`, or the models joined into one, follow a text."""
        read = text.tokens[:, : max(text.tokens.shape[1] - 1, text.start)]
        feed = text.source | {DECODER + name: array for name, array in self.first.step(read, 0, {}).items()}
        for name, (start, end) in self.spans(text.start, read.shape[1]).items():
            feed |= {f"{name}/start": np.array([start], "int64"), f"{name}/end": np.array([end], "int64")}
        return feed


def find_generators(models: Iterable[Signature]) -> list[list[Generator]]:
    """Returns the generators by the weights that they share: a merged decoder may stand beside its two halves."""
    families: defaultdict[object, dict[str, Signature]] = defaultdict(dict)
    for model in models:
        found = _FILE_NAME.fullmatch(model.name)
        families[(found[1], found[3]) if found else model.name][found[2] if found else "decoder_model"] = model
    return [generators for family in families.values() if (generators := _generators(family))]


def _generators(family: Mapping[str, Signature]) -> list[Generator]:
    decoders = {role: model for role, model in family.items() if model.is_decoder}
    found = []
    for role in ("decoder_model_merged", "decoder_model"):
        if first := decoders.get(role):
            later = first if first.cache else decoders.get("decoder_with_past_model", first)
            if ENCODER_STATES not in first.inputs:
                found.append(Generator(None, first, later))
            elif encoder := family.get("encoder_model"):
                found.append(Generator(encoder, first, later))
    return found


class _Decoding:
    """The state of one batch of texts between their steps."""

    def __init__(self, generator: Generator, run: Callable[[str, Values], Values], source: Values) -> None:
        self._generator, self._run, self._seen = generator, run, 0
        self._state: Values = {}
        if encoder := generator.encoder:
            states = run(encoder.name, encoder.fitted(source))[encoder.outputs[0]]
            mask = source.get("attention_mask", np.ones(states.shape[:2]))
            self._state = {ENCODER_STATES: states, ENCODER_MASK: mask}

    def step(self, tokens: Tokens) -> NDArray[Any]:
        """Takes all tokens so far, and returns the logits of those that the cache did not hold."""
        decoder = self._generator.later if self._seen else self._generator.first
        outputs = self._run(decoder.name, decoder.step(tokens, self._seen if decoder.cache else 0, self._state))
        for name, value in outputs.items():
            # Only the first step computes the encoder's part of the cache. A merged decoder then returns dummies.
            if name.startswith(_PRESENT) and not (self._seen and ".encoder." in name):
                self._state[_PAST + name.removeprefix(_PRESENT)] = value
        self._seen = tokens.shape[1]
        return np.asarray(outputs["logits"])


class GeneratorSession(Session):
    """One run follows a whole text, token by token, and returns the logits on the way."""

    def __init__(self, generator: Generator, sessions: Mapping[str, Session]) -> None:
        self._generator, self._sessions = generator, sessions

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        tokens, start = feed[DECODER + "input_ids"], int(feed["logits/start"][0]) + 1
        decoding = _Decoding(self._generator, self._run, dict(feed))
        logits = [decoding.step(tokens[:, :start])[:, -_JUDGED_PROMPT_POSITIONS:]]
        skipped = start - logits[0].shape[1]
        logits += [decoding.step(tokens[:, : end + 1])[:, -1:] for end in range(start, tokens.shape[1])]
        joined, spans = np.concatenate(logits, axis=1), self._generator.spans(start, tokens.shape[1])
        return {
            name: joined[:, max(spans[name][0] - skipped, 0) : spans[name][1] - skipped] for name in outputs or spans
        }

    def clock(self) -> float:
        return self._sessions[self._generator.first.name].clock()

    def write(self, prompts: Completion, count: int, stops: Collection[int]) -> list[Tokens]:
        """Returns the tokens of each prompt in a batch, with the likeliest `count` after them or up to a stop."""
        tokens, decoding = prompts.tokens, _Decoding(self._generator, self._run, prompts.source)
        ends: dict[int, int] = {}
        while tokens.shape[1] < prompts.start + count and len(ends) < len(tokens):
            best = decoding.step(tokens)[:, -1].argmax(-1)
            tokens = np.hstack([tokens, best[:, None]])
            ends = {row: tokens.shape[1] for row, token in enumerate(best.tolist()) if token in stops} | ends
        return [tokens[row : row + 1, : ends.get(row)] for row in range(len(tokens))]

    def feeds(self, text: Completion) -> list[tuple[str, Values]]:
        """Returns what each model is fed for a text's prompt, and for the first and the last step after it."""
        fed: list[tuple[str, Values]] = []

        def run(name: str, feed: Values) -> Values:
            fed[2 + bool(self._generator.encoder) :] = [(name, feed)]  # each later step replaces the one before
            return self._run(name, feed)

        decoding = _Decoding(self._generator, run, text.source)
        for end in range(text.start, max(text.tokens.shape[1], text.start + 2)):
            decoding.step(text.tokens[:, :end])
        return fed

    def _run(self, name: str, feed: Values) -> Values:
        return self._sessions[name].run(feed)


@dataclass(frozen=True)
class GeneratorRuntime(Runtime):
    """Opens the files of a generator in another runtime, as one session."""

    runtime: Runtime
    generator: Generator
    paths: Mapping[str, Path]

    def describe(self) -> Description:
        return self.runtime.describe()

    def open(self, model: Path, settings: Settings) -> Session:
        sessions = {name: self.runtime.open(self.paths[name], settings) for name in self.generator.names}
        return GeneratorSession(self.generator, sessions)

"""Lets the original models write a text after each prompt. Every later check follows these texts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.folders.members import FolderSamples, Member
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import DEFAULT, Settings, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.spec.compress import CompressSpec
from graphmill.engine.verify.onnx.users_file import users_file
from graphmill.engine.workload.generation import Completion, Generator, GeneratorRuntime, GeneratorSession
from graphmill.engine.workload.npz import read_npz
from graphmill.engine.workload.samples import Origin, Sample, Samples
from graphmill.engine.workload.workload import TIMED_SAMPLES, Workload, digest

_VERIFIED_TEXTS, _GENERATED_PROMPTS = 3, 9
_MOST_TEXTS, _MOST_TEXTS_FOR_TOP1 = 344, 2048
"""The first leaves 128 texts to hold out. A share of same tokens takes more to show."""
_BATCH_ROWS, _BATCH_ELEMENTS = 16, 2048


class Writer:
    """Generators that hold the same weights, with the prompts for them and their `texts` by the prompts' names."""

    def __init__(self, generators: Sequence[Generator], members: Mapping[str, Member], samples: FolderSamples) -> None:
        self.generators, self.main = generators, generators[0]
        self.members = {name: members[name] for generator in generators for name in generator.names}
        self._entry = entry = self.members[self.main.names[0]]
        self.preprocessor, self.steps = entry.preprocessor, (entry.job.spec.compress or CompressSpec()).max_new_tokens
        self.originals = {name: users_file(member.job) for name, member in self.members.items()}
        self.origin: Origin = "user"
        self._prompts = self._users_prompts(samples)
        self.texts: dict[str, Completion] = {}
        self.step_feeds: defaultdict[str, list[Sample]] = defaultdict(list)
        """What each model is fed in some steps of a few texts."""

    def open(
        self, runtime: JobRuntime, generator: Generator, paths: Mapping[str, Path], settings: Settings = DEFAULT
    ) -> Runner:
        """A call takes many steps, so it gets the time of as many runs."""
        whole = GeneratorRuntime(runtime.runtime, generator, {name: path.absolute() for name, path in paths.items()})
        seconds, name = runtime.seconds * (self.steps + 1), " and ".join(generator.names)
        return replace(runtime, runtime=whole, seconds=seconds).open(paths[generator.first.name], name, settings)

    def start(self) -> None:
        """Writes the texts, and gives each model its real steps as samples. Raises `RunError` if the models fail."""
        job, budget = self._entry.job, self._entry.job.spec.compress
        count = _VERIFIED_TEXTS if budget is None else _MOST_TEXTS_FOR_TOP1 if budget.min_top1 else _MOST_TEXTS
        prompts = list({digest(sample): sample for sample in self._prompts.draw(count)}.values())
        if len(prompts) < (2 if budget else 1):
            prompts, self.origin = [*prompts, *self._generated_prompts()], "generated"
        Random(0).shuffle(prompts)
        for generator in self.generators:
            session, known = self.open(job_runtime(job), generator, self.originals), set(self.step_feeds)
            self.texts = self.texts or self.write(session, {one.name: self._prompt(one.feed) for one in prompts})
            for model, sample in self._steps(session):
                if model not in known:
                    self.step_feeds[model].append(sample)
        for name, steps in self.step_feeds.items():
            self.members[name].use(steps)

    def _steps(self, session: Runner) -> Iterator[tuple[str, Sample]]:
        """Yields the steps of a few texts. One is also run as in a beam search, and with more tokens given."""
        texts = list(islice(self.texts.items(), _VERIFIED_TEXTS))
        fed = {name: session.apply(GeneratorSession.feeds, text) for name, text in texts}
        name, (source, tokens, start) = texts[-1]
        doubled = Completion({key: array.repeat(2, 0) for key, array in source.items()}, tokens.repeat(2, 0), start)
        for how, text in (
            ("twice", doubled),
            ("continued", Completion(source, tokens, (start + tokens.shape[1] + 1) // 2)),
        ):
            with suppress(RunError):  # not every export takes these
                fed[f"{name}, {how}"] = session.apply(GeneratorSession.feeds, text)
        for name, runs in fed.items():
            yield from ((model, Sample(f"{name}, run {at}", feed)) for at, (model, feed) in enumerate(runs, 1))

    @property
    def later_steps(self) -> list[Sample]:
        """Some feeds of the decoder that takes the steps after the first."""
        steps, later = self.step_feeds[self.main.later.name], self.main.later
        return [step for step in steps if all(step.feed[name].size for name in later.cache)][:TIMED_SAMPLES]

    def prompt_of(self, name: str) -> str:
        """Returns the prompt of a text, or only its name if it has no tokens, as a recording has not."""
        text = self.texts[name]
        tokens = text.source.get("input_ids") if self.main.encoder else text.tokens[:, : text.start]
        return name if tokens is None else self.preprocessor.decode(tokens[0].tolist())

    def write(
        self, session: Runner, prompts: Mapping[str, Completion], *, together: bool = True
    ) -> dict[str, Completion]:
        """Returns the texts that start as these do. Prompts of the same shapes run `together`, as a batch."""
        models = filter(None, (self.main.encoder, self.main.first, self.main.later))
        together = together and all(next(iter(model.inputs.values())).shape[0] is None for model in models)
        alike, texts = defaultdict(list), dict(prompts)
        for name, text in prompts.items():
            alike[text.start, *(array.shape for array in text.source.values())].append(name)
        for (start, *shapes), names in alike.items():
            size = max(map(np.prod, [start, *shapes]))
            rows = int(np.clip(_BATCH_ELEMENTS // size, 1, _BATCH_ROWS)) if together else 1
            for batch in (names[at : at + rows] for at in range(0, len(names), rows)):
                for name, tokens in zip(batch, self._write_batch(session, [prompts[n] for n in batch]), strict=True):
                    texts[name] = prompts[name]._replace(tokens=tokens)
        return texts

    def _write_batch(self, session: Runner, texts: Sequence[Completion]) -> list[np.typing.NDArray[np.int64]]:
        start, stops = texts[0].start, self.preprocessor.numbers("eos_token_id")
        source = {name: np.concatenate([text.source[name] for text in texts]) for name in texts[0].source}
        batch = Completion(source, np.concatenate([text.tokens[:, :start] for text in texts]), start)
        count = max(min(self.steps, self.preprocessor.most_positions - start), 2)
        try:
            return session.apply(GeneratorSession.write, batch, count, stops)
        except RunError:
            if len(texts) == 1:
                raise
        # Many models declare a dynamic batch, and yet take only one row.
        return [tokens for text in texts for tokens in self._write_batch(session, [text])]

    def _prompt(self, feed: Values) -> Completion:
        if self.main.encoder is None:
            tokens = feed["input_ids"][feed.get("attention_mask", np.ones_like(feed["input_ids"])) != 0][None]
            return Completion({}, tokens, tokens.shape[1])
        numbers = self.preprocessor.numbers
        first = [*numbers("decoder_start_token_id", "bos_token_id"), 0][0]
        tokens = np.array([[first, *numbers("forced_bos_token_id")]])
        return Completion(self.main.encoder.fitted(feed), tokens, tokens.shape[1])

    def _users_prompts(self, samples: FolderSamples) -> Samples:
        needed = self.main.encoder.inputs if self.main.encoder else ["input_ids"]
        if samples.raw:
            spare = 0 if self.main.encoder else self.steps
            return samples.prepared(self._entry, needed, spare) or Samples.of([], "user")
        entries = [self._entry] if self.main.encoder else [self.members[one.first.name] for one in self.generators]
        path = next(filter(None, map(samples.feeds_of, entries)), None)
        job = replace(self._entry.job, files=replace(self._entry.job.files, samples=path))
        rows = []
        for stored in read_npz(job, {name: name for member in entries for name in member.signature.inputs}):
            if missing := [name for name in needed if name not in stored.arrays]:
                raise InvalidSpecError(f"samples: {stored.name}: there is no array for input {missing[0]!r}")
            arrays = {name: one for name, one in stored.arrays.items() if name in (*needed, "attention_mask")}
            if len({one.shape[:1] for one in arrays.values()}) > 1 or any(len(a.shape) < 2 for a in arrays.values()):
                raise InvalidSpecError(f"samples: {stored.name}: each array needs a batch axis of the same size")
            if self.main.encoder or len({one.shape for one in arrays.values()}) == 1:  # a later step has a longer mask
                for row in range(next(iter(arrays.values())).shape[0]):
                    own = {name: array.row(row) for name, array in arrays.items()}
                    rows.append(stored._replace(name=f"{stored.name}, row {row}", arrays=own, label=None))
        return Samples(lambda index: rows[index].read(), range(len(rows)))

    def _generated_prompts(self) -> Iterator[Sample]:
        rng, signature = np.random.default_rng(0), self._entry.signature
        if "input_ids" in signature.inputs:
            words, fixed = [*self.preprocessor.numbers("vocab_size"), 2][0], signature.inputs["input_ids"].shape[-1]
            tokens = [rng.integers(max(words, 1), size=(1, fixed or 3 + more)) for more in range(_GENERATED_PROMPTS)]
            feeds = [{"input_ids": one, "attention_mask": np.ones_like(one)} for one in tokens]
        else:
            encoder = job_runtime(self._entry.job).open(self.originals[signature.name], signature.name)
            feeds = Workload(self._entry.job).generate(encoder, _GENERATED_PROMPTS).feeds()
        for number, feed in enumerate(feeds, 1):
            yield Sample(f"generated prompt {number}", {name: array[:1] for name, array in feed.items()})

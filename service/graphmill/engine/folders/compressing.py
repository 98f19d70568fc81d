"""Compresses the models of a generator together, within one budget for the text that they write.

The search runs on the joined model. Each file then gets the forms and the rounded weights of the winner, and the files
themselves are judged, step by step with their cache, on texts that the search never saw.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from graphmill.engine.accuracy.score import Score
from graphmill.engine.compress.evaluation import Evaluation
from graphmill.engine.compress.layers import Layer, find_layers
from graphmill.engine.compress.preparing import NothingToGainError, Prepared
from graphmill.engine.compress.search import Aim, Search
from graphmill.engine.compress.selection import Plan
from graphmill.engine.compress.sharing import WeightIndex, build_like
from graphmill.engine.folders.joining import ENCODER, joined
from graphmill.engine.folders.members import naming
from graphmill.engine.folders.writing import Writer
from graphmill.engine.ir import Array, Model, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.job import Job, JobFiles, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.compress import GenerationReport, TextPair
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.runtime.linked_file import save_linked
from graphmill.engine.runtime.protocol import DEFAULT, Settings, Values
from graphmill.engine.runtime.real_float16 import computes_in_float16, round_to_float16
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.stages import recount
from graphmill.engine.stages.base import Results
from graphmill.engine.stages.compress import Compression, compressed
from graphmill.engine.targets.target import name_matcher
from graphmill.engine.workload.decoding import LONG_PROMPT
from graphmill.engine.workload.generation import DECODER, Completion, Generator
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.workload import HELD_OUT_SHARE, Split, Workload

_EXAMPLES = 4
_NOTICEABLE_SHARE = 0.02
Files = Mapping[str, Results]


def compress_together(writer: Writer, lossless: Files, progress: Progress | None) -> tuple[Report, dict[str, Results]]:
    """Returns a report with the `compress` section and its warnings, and the result for each of the writer's models."""
    files = {name: lossless[name] for name in writer.members}
    first, *others = (member.job for member in writer.members.values())
    inputs = {path for job in (first, *others) for path in (job.files.model, *(job.files.data or {}).values())}
    job = replace(first, files=JobFiles(first.files.model, {str(path): path for path in inputs}), progress=progress)
    workload = _JoinedWorkload(job, writer, _joined(writer.main, {n: one.workload.model for n, one in files.items()}))
    whole = Results(
        Report(format=job.format, verification=files[writer.main.first.name].report.verification),
        workload,
        _joined(writer.main, {name: one.model for name, one in files.items()}),
        saved=[path for one in files.values() for path in one.saved],
    )
    files_of: dict[Model, Files] = {whole.model: files}
    chosen = compressed(job, whole, lambda: _JointCompression(job, whole, writer, files_of))
    report = chosen.report
    if report.compress is None or report.compress.status == "unchanged":
        return report, files
    counted = {
        n: recount.run(writer.members[n].job, one.reporting(compress=report.compress))
        for n, one in files_of[chosen.model].items()
    }
    return report, {name: results.reporting(compress=None) for name, results in counted.items()}


class _JoinedWorkload(Workload):
    def __init__(self, job: Job, writer: Writer, model: Model) -> None:
        super().__init__(job)
        self._writer, self._model = writer, model

    @property
    def model(self) -> Model:
        return self._model

    def split(self, original: Runner, most: int = 0) -> Split:
        """The writer's texts are already distinct, and in a random order."""
        feed, texts = self._writer.main.feed, list(self._writer.texts.items())
        every = Samples(lambda at: Sample(texts[at][0], feed(texts[at][1])), range(len(texts)), self._writer.origin)
        count = max(round(HELD_OUT_SHARE * len(texts)), 1)
        by_length = sorted((text for _, text in texts[count:]), key=lambda text: self._prompt_tokens(text).shape[1])
        typical = by_length[len(by_length) // 2]
        prompts = [typical._replace(tokens=typical.tokens[:, : typical.start]), *self._lengthened(typical)]
        step = Completion(typical.source, typical.tokens[:, :1], 1)
        timed, long = Samples.of([feed(step)], every.origin), Samples.of([*map(feed, prompts)], every.origin)
        return Split(every[count:], every[:count], timed, long)

    def _prompt_tokens(self, text: Completion) -> Array:
        return np.asarray(text.source.get("input_ids", text.tokens[:, : text.start]))

    def _lengthened(self, text: Completion) -> Iterator[Completion]:
        generator, length = self._writer.main, min(LONG_PROMPT, self._writer.preprocessor.most_positions)
        declared = (generator.encoder or generator.first).inputs.get("input_ids")
        if declared and declared.shape[-1] is None and 2 * self._prompt_tokens(text).shape[1] <= length:
            if generator.encoder:
                source = {name: np.resize(array, (1, length)) for name, array in text.source.items()}
                yield Completion(source, text.tokens[:, : text.start], text.start)
            else:
                yield Completion({}, np.resize(self._prompt_tokens(text), (1, length)), length)


class _JointEvaluation(Evaluation):
    def __init__(self, job: Job, workload: Workload, steps: Sequence[Sample]) -> None:
        super().__init__(job, workload)
        self._steps = [step.feed for step in steps]

    def observe(self, model: Model, values: Sequence[Value]) -> Iterator[dict[Value, Array]]:
        """No file's weights are adapted to the samples by themselves, or they would no longer be the same."""
        return iter(())

    def time(self, before: Runner, after: Runner, feeds: Sequence[Values] = ()) -> BenchmarkReport:
        return super().time(before, after, feeds or self._steps)


class _JointCompression(Compression):
    """Its `Results` hold a joined model, and `files_of` has the files for each. It starts with the lossless ones."""

    def __init__(self, job: Job, whole: Results, writer: Writer, files_of: dict[Model, Files]) -> None:
        super().__init__(job, whole, _JointEvaluation(job, whole.workload, writer.later_steps))
        self._writer, self._files, self._files_of = writer, files_of[whole.model], files_of
        self._parts: dict[str, tuple[Compression, Prepared, dict[Layer, Layer]]] = {}
        for generator in writer.generators:
            stepwise = writer.open(self._evaluation.testbed.runtime, generator, writer.originals)
            if not self._evaluation.trial_judge.score(stepwise, most=2).kept:
                raise NothingToGainError("the original's steps with a cache disagree with one pass over the same text")

    def _prepared(self) -> Prepared:
        writer = self._writer
        for name, job in self._jobs_of_files():
            with naming(name):
                own = Compression(job, self._files[name], self._evaluation)
                self._parts[name] = own, own._prepared(), {}
        prepared = {name: one for name, (_, one, _) in self._parts.items()}
        model = _joined(writer.main, {name: one.model for name, one in prepared.items()})
        layers, encoder, kept = find_layers(model), writer.main.encoder, set()
        indexes = {side: WeightIndex([one for one in layers if _side(one) == side]) for side in (ENCODER, DECODER)}
        for name, (_, one, twins) in self._parts.items():
            twins |= indexes[ENCODER if encoder and name == encoder.name else DECODER].twins(one.all_layers)
            kept |= {use.node for layer, twin in twins.items() if one.is_kept(layer) for use in twin.uses}
        self._lossless = self._lossless.warning(*self._unshared_warnings())
        decoder, opset = prepared[writer.main.first.name], min(one.model.opset for one in prepared.values())
        # A range that was calibrated on whole texts would not suit single steps.
        forms = [form for form in decoder.forms if form.opset <= opset and not form.is_calibrated]
        frozen = [name for one in prepared.values() for name in one.frozen_inputs]
        once = _run_once(model, layers)
        return replace(decoder, model=model, all_layers=layers, forms=forms, kept=kept, frozen_inputs=frozen, once=once)

    def _jobs_of_files(self) -> Iterator[tuple[str, Job]]:
        """Each file keeps the patterns of `keep_float` that match in it. One that matches nowhere raises an error."""
        spec, matching = self._evaluation.spec, {}
        for name, results in self._files.items():
            graphs = [graph for model in (results.workload.model, results.model) for graph in model.graph.graphs()]
            names = [node.name for graph in graphs for node in graph.nodes]
            names += [value.name for graph in graphs for value in graph.constants]
            matching[name] = {pattern for pattern in spec.keep_float if any(map(name_matcher([pattern]).match, names))}
        stray = set(spec.keep_float).difference(*matching.values())
        for name, member in self._writer.members.items():
            own = spec.model_copy(update={"keep_float": sorted(matching[name] | stray)})
            yield name, replace(member.job, spec=member.job.spec.model_copy(update={"compress": own}))

    def _unshared_warnings(self) -> Iterator[JobWarning]:
        for name, (_, prepared, twins) in self._parts.items():
            alone = [layer for layer in prepared.layers if layer not in twins]
            if sum(one.tensor.size for one in alone) > _NOTICEABLE_SHARE * sum(one.tensor.size for one in twins):
                message = f"{name} has weights that the first step lacks, which stay float: "
                yield JobWarning(code="layers_not_reached", message=message + listed([a.weight.name for a in alone]))

    def _built(self, search: Search, estimated: Plan, aim: Aim) -> tuple[Plan, Results, Collection[Layer]]:
        """No variants of the plan are timed, since one pass of the joined model says little about a step."""
        self._evaluation.show_progress("building the models")
        (model, refused), choices = search.build(estimated, self._new_folder()), search.space.choices(estimated)
        files = {}
        for name, (own, prepared, twins) in self._parts.items():
            built = build_like(prepared, twins, search.measurements.builder, choices, self._new_folder())
            files[name] = own._saved(built.model, own._job.result_name)
            own._require_fit(files[name])
            refused += (twins[layer] for layer in built.refused)
        self._files_of[model], saved = files, [path for results in files.values() for path in results.saved]
        return estimated, replace(self._lossless, model=model, saved=saved), refused

    def _judge(self, results: Results, settings: Settings = DEFAULT) -> Score:
        """Returns the worse score, if a merged decoder stands beside its two halves."""
        if not settings.optimized:  # the runtime may then restore all weights in each step, so one pass is judged
            return self._evaluation.final_judge.score(
                self._evaluation.open_to_judge(results.model, None, settings), limits_only=True
            )
        self._evaluation.show_progress("judging")
        sessions = (self._open_to_judge(results, generator) for generator in self._writer.generators)
        return max(map(self._evaluation.final_judge.score, sessions), key=lambda one: (not one.passes, one.load()))

    def _open_to_judge(self, results: Results, generator: Generator) -> Runner:
        paths = dict(self._paths(results))
        for name in generator.names:
            if computes_in_float16(model := self._files_of[results.model][name].model):
                round_to_float16(model := copy_model(model))
                paths[name] = save_linked(model, Path(mkdtemp(dir=self._job.scratch)))
        settings = replace(DEFAULT, optimized=self._evaluation.has_times)  # as `Evaluation.open_to_judge` does
        return self._writer.open(self._evaluation.testbed.runtime, generator, paths, settings)

    def _timed_against_original(self, results: Results) -> list[BenchmarkReport]:
        evaluation, testbed, main = self._evaluation, self._evaluation.testbed, self._writer.main
        step = evaluation.time(*self._open_pair(None, results))
        before, after = (
            self._writer.open(testbed.runtime, main, self._paths(one), testbed.settings) for one in (None, results)
        )
        return [step, *(evaluation.time(before, after, [feed]) for feed in evaluation.prompts)]

    def _open(self, results: Results | None) -> Runner:
        name = self._writer.main.later.name
        return self._evaluation.testbed.open(self._paths(results)[name], name)

    def _figures(self, results: Results, score: Score) -> dict[str, Any]:
        writer, figures = self._writer, super()._figures(results, score)
        shown = {sample.name: writer.texts[sample.name] for sample in self._evaluation.held_out[:_EXAMPLES]}
        written = writer.write(self._open_to_judge(results, writer.main), shown, together=False)
        pairs = [
            TextPair(
                prompt=writer.prompt_of(name),
                original=writer.preprocessor.decode(text.written),
                result=writer.preprocessor.decode(written[name].written),
            )
            for name, text in shown.items()
        ]
        logits = figures["outputs"]["logits"]
        return figures | {
            "generation": GenerationReport(
                models=list(writer.members),
                tokens=sum(len(writer.texts[sample.name].written) for sample in self._evaluation.held_out),
                kl=logits.kl,
                same_tokens=logits.top1,
                same_texts=score.same_answers("logits"),
                examples=pairs,
            )
        }

    def _paths(self, results: Results | None) -> Mapping[str, Path]:
        if results is None:
            return self._writer.originals
        return {name: own.saved[0] for name, own in self._files_of[results.model].items()}


def _joined(generator: Generator, models: Mapping[str, Model]) -> Model:
    return joined(generator, generator.encoder and models[generator.encoder.name], models[generator.first.name])


def _side(layer: Layer) -> str:
    return ENCODER if layer.weight.name.startswith(ENCODER) else DECODER


def _run_once(model: Model, layers: Sequence[Layer]) -> list[Layer]:
    """Returns the layers that do not depend on the decoder's tokens. The cache keeps what they make of the prompt."""
    per_step = {value for value in model.graph.inputs if value.name == DECODER + "input_ids"}
    for node in model.graph.nodes:
        if not per_step.isdisjoint(node.reads()):
            per_step.update(node.outputs)
    nodes = {layer: [use.node for use in layer.uses if use.node.graph is model.graph] for layer in layers}
    return [layer for layer, found in nodes.items() if found and all(per_step.isdisjoint(n.outputs) for n in found)]

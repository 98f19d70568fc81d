"""Whether plans with measured costs hold in ONNX Runtime. Each plan is timed afresh, from the files that its job wrote.

    python -m benchmarks.measured [--only stages|streams] [--models NAME...]

Stages are timed by CPU time. Streams need the wall clock, and so an idle machine.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter, thread_time

import onnx

import graphmill
from benchmarks import corpus
from benchmarks.tables import print_table
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings, open_session
from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.protocol import ONE_THREAD

STAGE_MODELS = ["resnet18", "vit", "swin", "ocr_rec", "densenet121", "minilm"]
STREAM_MODEL = "inception_v2"
ROUNDS = 21


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["stages", "streams"])
    parser.add_argument("--models", nargs="+", choices=corpus.ALL)
    options = parser.parse_args()
    if options.only != "streams":
        present = [name for name in STAGE_MODELS if name in corpus.MODELS or name in corpus.exported()]
        header = ["Model", "Estimated costs", "Measured costs", "Over a quarter of the uncut model", "Plans timed"]
        title = f"The slowest of four stages over an even share, on {cpu_name()}"
        print_table(title, [*header, "Bottleneck"], stage_rows(options.models or present))
    if options.only != "stages":
        header = ["Model", "Strategy", "Streams", "Simulated ms", "Measured ms", "Simulated over measured"]
        rows = (row for name in options.models or [STREAM_MODEL] for row in stream_rows(name))
        print_table(f"Plans for two streams with measured costs, on {cpu_name()}", [*header, "Over one stream"], rows)


def first_feed(name: str) -> dict:
    model = onnx.load(corpus.fetch(name), load_external_data=False)
    return corpus.listed_feeds(model, corpus.ALL[name]["feeds"][:1])[0]


def run_job(name: str, feed: dict, folder: Path, **spec: object) -> graphmill.Report:
    shapes = {key: list(value.shape) for key, value in feed.items()}
    return graphmill.run(corpus.fetch(name), {"verify": False, "sample_shapes": shapes, **spec}, folder)


def median_times(runs: Sequence[tuple], clock: Callable[[], float]) -> list[float]:
    """Runs each session on its feed, in turns."""
    times = [[] for _ in runs]
    for _ in range(ROUNDS):
        for (session, feed), readings in zip(runs, times, strict=True):
            started = clock()
            session.run(None, feed)
            readings.append(clock() - started)
    return list(map(median, times))


def stage_rows(names: Sequence[str]) -> Iterator[list]:
    rows = []
    for name in names:
        (estimated, *_), (measured, of_whole, stages) = (balance(name, measure) for measure in (False, True))
        node = stages.bottleneck and f"{stages.bottleneck.op}, {stages.bottleneck.share:.0%} of the time"
        rows.append([name, estimated, measured, of_whole, stages.measured.plans_timed, node or ""])
        yield rows[-1]
    yield ["Geometric mean", *(geometric_mean(row[column] for row in rows) for column in (1, 2, 3)), "", ""]


def balance(name: str, measure: bool) -> tuple:
    """Returns the slowest stage over the mean stage and over a quarter of the uncut model, and the job's report."""
    feed = first_feed(name)
    with TemporaryDirectory() as folder:
        plan = run_job(name, feed, Path(folder), partition={"by": "stages", "count": 4, "measure": measure}).partition
        known, runs = dict(feed), []
        for cluster in plan.clusters:
            session = open_session(Path(folder, cluster.file), ONE_THREAD)
            inputs = {key: known[key] for key in cluster.inputs if key in known}
            known.update(zip(cluster.outputs, session.run(None, inputs), strict=True))
            runs.append((session, inputs))
        runs.append((open_session(Path(folder, "model.onnx"), ONE_THREAD), feed))
        *stages, whole = median_times(runs, thread_time)
    return max(stages) / fmean(stages), max(stages) / (whole / len(stages)), plan.stages


def stream_rows(name: str) -> Iterator[list]:
    """`makespan` keeps to one stream where a second would not pay, so `main_stream` shows a plan that has two."""
    feed = first_feed(name)
    for strategy in ("makespan", "main_stream"):
        with TemporaryDirectory() as folder:
            plan = run_job(name, feed, Path(folder), streams={"count": 2, "strategy": strategy, "measure": True})
            model, file = Path(folder, "model.onnx"), Path(folder, "ort_streams.json")
            sessions = [
                open_session(model, OrtSettings(optimized=False, threads=1, stream_file=used)) for used in (file, None)
            ]
            planned, one = median_times([(session, feed) for session in sessions], perf_counter)
            streams = len(json.loads(file.read_text())["streams"])
        simulated = plan.streams.makespan_us / 1e6
        milliseconds = (f"{1e3 * seconds:.1f}" for seconds in (simulated, planned))
        yield [name, strategy, streams, *milliseconds, simulated / planned, planned / one]


if __name__ == "__main__":
    main()

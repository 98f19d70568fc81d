"""Measures the optimizer beside its peers: nodes, run time, memory and scaling. Every tool runs in a fresh process."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort

import graphmill
from benchmarks import corpus, peer, synthetic
from benchmarks.tables import print_table
from tests.support import judge
from tests.support.runtime_optimizer import optimized_by_runtime

OURS, RAISED, ORT = "graphmill", "graphmill, opset 21", "onnxruntime"
CONTROL = "the original itself"
TABLES = ("nodes", "fused", "runtime", "inputs", "scaling", "large")
MIN_ROUNDS, MAX_ROUNDS, SECONDS_PER_MODEL = 16, 2000, 10
Summary = tuple[str, str]
"""The name of a measure, and its value."""


@dataclass
class Outcome:
    seconds: float
    peak_mib: int
    path: Path


@dataclass
class Measured:
    """One model's figures. A tool that failed has no entry."""

    nodes_before: int | None
    nodes: dict[str, int]
    verdicts: dict[str, str]
    run_times: dict[str, float]

    def best_peer(self) -> int | None:
        return min((count for tool, count in self.nodes.items() if tool in peer.PEERS), default=None)


def main(argv: Sequence[str] = ()) -> None:
    options = _parse(argv)
    summary: list[Summary] = []
    if {"nodes", "runtime"} & set(options.tables):
        models = {name: measure(name, options) for name in options.models}
        summary += nodes_table(models, options.peers) if "nodes" in options.tables else []
        summary += runtime_table(models) if "runtime" in options.tables else []
    summary += fused_table(options.models) if "fused" in options.tables else []
    summary += inputs_table() if "inputs" in options.tables else []
    summary += scaling_table(options.nodes) if "scaling" in options.tables else []
    if "large" in options.tables:
        large_table(options.gigabytes)
    if summary:
        print_table("Summary of the downloaded models, with verification off", ["Measure", "Measured"], summary)


def measure(name: str, options: argparse.Namespace) -> Measured:
    print(f"measuring {name}", file=sys.stderr)
    source, tools = corpus.fetch(name), [*options.peers, OURS, RAISED]
    with TemporaryDirectory() as folder:
        runs = {tool: run_tool(tool, source, Path(folder, tool), options.peer_python) for tool in tools}
        outcomes = {tool: outcome for tool, outcome in runs.items() if outcome}
        ours = {tool: outcomes[tool].path for tool in (OURS, RAISED) if tool in outcomes}
        judged = ours if "nodes" in options.tables else {}
        return Measured(
            _count_nodes(source) if judged else None,
            {tool: _count_nodes(outcome.path) for tool, outcome in outcomes.items() if judged},
            {tool: corpus.judge(name, path)[2] or "equivalent" for tool, path in judged.items()},
            run_time_ratios(name, ours) if "runtime" in options.tables else {},
        )


def run_tool(tool: str, source: Path, folder: Path, peer_python: str = sys.executable) -> Outcome | None:
    """Runs one tool in a fresh process. Returns None if it fails."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    target = folder / "model.onnx"
    if tool in peer.PEERS:
        command = [peer_python, "-P", peer.__file__, tool, source, target]
    else:
        spec = {"verify": False, "optimize": {"opset": 21} if tool == RAISED else {}}
        command = [sys.executable, "-P", peer.__file__, OURS, source, target, json.dumps(spec)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{tool} failed on {source.stem}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return None
    return Outcome(**json.loads(done.stdout.splitlines()[-1]), path=target)


def _count_nodes(path: Path) -> int:
    return judge.count_nodes(onnx.load(path, load_external_data=False))


def _downloaded(models: dict[str, Measured]) -> dict[str, Measured]:
    """The summary leaves out the exported models, so that it covers the same models on every machine."""
    return {name: measured for name, measured in models.items() if name in corpus.MODELS}


def run_time_ratios(name: str, results: dict[str, Path]) -> dict[str, float]:
    """Returns each result's run time over the original's, as the median of rounds in which every model runs once.

    Two sessions on the same file can differ in speed, so the original gets two and the faster one counts. The ratio
    of the slower one shows how large a difference can be without meaning anything.
    """
    source = corpus.fetch(name)
    feeds = corpus.listed_feeds(onnx.load(source, load_external_data=False), corpus.ALL[name]["feeds"])
    sessions = {label: _tuned_session(path) for label, path in {"original": source, **results, CONTROL: source}.items()}
    times: dict[str, list[float]] = {label: [] for label in sessions}
    labels, deadline = list(sessions), time.perf_counter() + SECONDS_PER_MODEL
    for turn in range(MAX_ROUNDS):
        if turn > MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for label in labels[turn % len(labels) :] + labels[: turn % len(labels)]:
            start = time.process_time()
            for feed in feeds:
                sessions[label].run(None, feed)
            times[label].append(time.process_time() - start)
    warm = {label: spent[1:] for label, spent in times.items()}
    base, slower = sorted(("original", CONTROL), key=lambda label: median(warm[label]))
    compared = {label: warm[label] for label in results} | {CONTROL: warm[slower]}
    return {label: median(a / b for a, b in zip(spent, warm[base], strict=True)) for label, spent in compared.items()}


def _tuned_session(path: Path) -> ort.InferenceSession:
    """Opens a session with all optimizations on. It has one thread, so that idle sessions do not occupy a core."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def nodes_table(models: dict[str, Measured], peers: list[str]) -> list[Summary]:
    rows = [
        [name, m.nodes_before, *(m.nodes.get(tool) for tool in peers), m.best_peer()]
        + [cell for tool in (OURS, RAISED) for cell in (m.nodes.get(tool), m.verdicts.get(tool))]
        for name, m in models.items()
    ]
    print_table("Nodes", ["Model", "Before", *peers, "Best peer", OURS, "Judge", RAISED, "Judge"], rows)
    models = _downloaded(models)
    sound = sum(m.verdicts.get(tool) == "equivalent" for m in models.values() for tool in (OURS, RAISED))
    summary = [("Results that the judge finds equivalent", f"{sound} of {2 * len(models)}")]
    best = {name: count for name, m in models.items() if (count := m.best_peer())}
    if not best:
        return summary
    ratios = {
        tool: [models[name].nodes.get(tool, inf) / count for name, count in best.items()] for tool in (OURS, RAISED)
    }
    return [
        *summary,
        _ratio("Nodes over the best peer's, worst model", max(ratios[OURS])),
        _ratio("Nodes over the best peer's, geometric mean", geometric_mean(ratios[OURS])),
        _ratio("The same at opset 21", geometric_mean(ratios[RAISED])),
    ]


def fused_table(names: list[str]) -> list[Summary]:
    """Prints how many nodes ONNX Runtime's own optimizer leaves of each original, and of our result."""
    counts = {}
    for name in names:
        with TemporaryDirectory() as folder:
            source = corpus.fetch(name)
            outcome = run_tool(OURS, source, Path(folder, OURS)) or sys.exit(f"graphmill failed on {name}")
            counts[name] = [judge.count_nodes(optimized_by_runtime(path)[1]) for path in (source, outcome.path)]
    rows = [[name, *pair] for name, pair in counts.items()]
    print_table("Nodes after ONNX Runtime's extended optimizations", ["Model", "From the original", OURS], rows)
    downloaded = [pair for name, pair in counts.items() if name in corpus.MODELS]
    worse = sum(ours > original for original, ours in downloaded)
    return [("Results of which ONNX Runtime leaves more nodes than of the original", f"{worse} of {len(downloaded)}")]


def runtime_table(models: dict[str, Measured]) -> list[Summary]:
    labels = [OURS, RAISED, CONTROL]
    rows = [[name, *(m.run_times.get(label) for label in labels)] for name, m in models.items()]
    print_table("Run time over the original's, with ONNX Runtime's optimizations on", ["Model", *labels], rows)
    summary = []
    for tool, where in ((OURS, ""), (RAISED, " at opset 21")):
        if ratios := [m.run_times.get(tool, inf) for m in _downloaded(models).values()]:
            summary.append(_ratio(f"Run time{where} over the original's, geometric mean", geometric_mean(ratios)))
            summary.append(_ratio(f"Run time{where} over the original's, worst model", max(ratios)))
    return summary


def inputs_table() -> list[Summary]:
    """Prints how the time to verify grows with the number of graph inputs."""
    rows = []
    with TemporaryDirectory() as folder:
        for count in (10, 1_000, 10_000):  # the first job only starts ONNX Runtime
            synthetic.wide_model(count, path := Path(folder, f"{count}.onnx"))
            report = graphmill.run(path, {}, Path(folder, "out"))
            rows.append([count, report.verification.status, report.seconds["verify"]])
    print_table("Seconds to verify a model with many inputs", ["Inputs", "Verdict", "Seconds"], rows[1:])
    return [_ratio("Time to verify 10,000 inputs over 1,000", rows[2][2] / rows[1][2])]


def scaling_table(nodes: int) -> list[Summary]:
    sizes = (nodes // 10, nodes)
    with TemporaryDirectory() as folder:
        for size in sizes:
            synthetic.long_model(size, Path(folder, f"{size}.onnx"))
        rounds = [[_run_ours(Path(folder, f"{size}.onnx")) for size in sizes] for _ in range(2)]
        best = [min(outcomes, key=lambda outcome: outcome.seconds) for outcomes in zip(*rounds, strict=True)]
        rows = [
            [size, _count_nodes(outcome.path), outcome.seconds, outcome.peak_mib]
            for size, outcome in zip(sizes, best, strict=True)
        ]
    print_table("A generated graph", ["Nodes", "Nodes after", "Seconds", "Peak MiB"], rows)
    return [_ratio(f"Time for {sizes[1]:,} nodes over {sizes[0]:,}", best[1].seconds / best[0].seconds)]


def large_table(gigabytes: float) -> None:
    with TemporaryDirectory() as folder:
        synthetic.heavy_model(gigabytes, source := Path(folder, "heavy.onnx"))
        outcome = _run_ours(source)
        counts = [_count_nodes(path) for path in (source, outcome.path)]
        row = [source.with_suffix(".data").stat().st_size / 1e9, *counts, outcome.seconds, outcome.peak_mib]
    print_table("A generated model with external data", ["GB", "Nodes", "Nodes after", "Seconds", "Peak MiB"], [row])


def _run_ours(source: Path) -> Outcome:
    return run_tool(OURS, source, source.with_suffix(".out")) or sys.exit(f"graphmill failed on {source.name}")


def _ratio(measure: str, value: float) -> Summary:
    return measure, f"{value:.3f}"


def source_folder(text: str) -> Path:
    """Without this check, a wrong folder would silently time the installed graphmill against itself."""
    if not Path(text, "graphmill", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no graphmill package; name the service/ folder")
    return Path(text).resolve()


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizer", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(corpus.ALL), default=[*corpus.MODELS, *corpus.exported()])
    parser.add_argument("--peers", nargs="*", choices=peer.PEERS, default=list(peer.PEERS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers installed")
    parser.add_argument("--nodes", type=int, default=100_000, help="size of the larger generated graph")
    parser.add_argument("--gigabytes", type=float, default=3, help="size of the generated weights; needs 3x on disk")
    return parser.parse_args(argv)


if __name__ == "__main__":
    main(sys.argv[1:])

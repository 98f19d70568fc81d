"""The optimizer beside its peers, each run in a fresh process: nodes, verdicts, run time, time, memory and scaling."""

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

from benchmarks import corpus, peer, synthetic
from benchmarks.tables import print_table
from tests.support import judge

OURS, RAISED, ORT = "graphmill", "graphmill, opset 21", "onnxruntime"
CONTROL = "the original itself"
TABLES = ("nodes", "runtime", "time", "scaling", "large")
REPEATS = 3
MIN_ROUNDS, MAX_ROUNDS, SECONDS_PER_MODEL = 16, 2000, 10
Target = tuple[str, str, str, bool]
"""The measure, what was measured, the target, and whether it is met."""


@dataclass
class Outcome:
    seconds: float
    peak_mib: int
    path: Path


@dataclass
class Measured:
    """One model's figures. A tool that failed has no entry."""

    nodes_before: int
    outcomes: dict[str, Outcome]
    nodes: dict[str, int]
    verdicts: dict[str, str]
    run_times: dict[str, float]

    def best_peer(self) -> int | None:
        return min((count for tool, count in self.nodes.items() if tool in peer.PEERS), default=None)


def main(argv: Sequence[str] = ()) -> None:
    options = _parse(argv)
    targets: list[Target] = []
    if {"nodes", "runtime", "time"} & set(options.tables):
        models = {name: measure(name, options) for name in options.models}
        targets += nodes_table(models, options.peers) if "nodes" in options.tables else []
        targets += runtime_table(models) if "runtime" in options.tables else []
        targets += time_tables(models, options.peers) if "time" in options.tables else []
    targets += scaling_table(options.nodes) if "scaling" in options.tables else []
    targets += large_table(options.gigabytes) if "large" in options.tables else []
    rows = [[*texts, "yes" if met else "**no**"] for *texts, met in targets]
    print_table("Targets (verification off)", ["Measure", "Measured", "Target", "Met"], rows)


def measure(name: str, options: argparse.Namespace) -> Measured:
    print(f"measuring {name}", file=sys.stderr)
    source = corpus.fetch(name)
    with TemporaryDirectory() as folder:
        tools = [OURS, RAISED, *options.peers]
        again = [tool for tool in (OURS, ORT) if tool in tools] * (REPEATS - 1) if "time" in options.tables else []
        outcomes: dict[str, Outcome] = {}
        for tool in (*tools, *again):
            found = run_tool(tool, source, Path(folder, tool), options.peer_python)
            if found and (tool not in outcomes or found.seconds < outcomes[tool].seconds):
                outcomes[tool] = found
        ours = {tool: outcomes[tool].path for tool in (OURS, RAISED) if tool in outcomes}
        judged = ours if "nodes" in options.tables else {}
        return Measured(
            judge.count_nodes(onnx.load(source)),
            outcomes,
            {tool: judge.count_nodes(onnx.load(outcome.path)) for tool, outcome in outcomes.items()},
            {tool: corpus.judge(name, path)[2] or "equivalent" for tool, path in judged.items()},
            run_time_ratios(name, ours) if "runtime" in options.tables else {},
        )


def run_tool(tool: str, source: Path, folder: Path, peer_python: str = sys.executable) -> Outcome | None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    target = folder / "model.onnx"
    name, *opset = (OURS, "21") if tool == RAISED else (tool,)
    command = [sys.executable if name == OURS else peer_python, "-P", peer.__file__, name, source, target, *opset]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{tool} failed on {source.stem}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return None
    return Outcome(**json.loads(done.stdout.splitlines()[-1]), path=target)


def run_time_ratios(name: str, results: dict[str, Path]) -> dict[str, float]:
    """Each result's run time over the original's: the median over rounds in which every model runs once.

    Two sessions on one file can differ steadily, so the original gets two and the faster counts. The slower one's
    ratio shows how much of a difference means nothing.
    """
    source = corpus.fetch(name)
    feeds = corpus.listed_feeds(onnx.load(source), corpus.MODELS[name]["feeds"])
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
    """All of the runtime's own optimizations, on one thread, so that no idle session's pool takes a core."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def nodes_table(models: dict[str, Measured], peers: list[str]) -> list[Target]:
    rows = [
        [name, m.nodes_before, *(m.nodes.get(tool) for tool in peers), m.best_peer()]
        + [cell for tool in (OURS, RAISED) for cell in (m.nodes.get(tool), m.verdicts.get(tool))]
        for name, m in models.items()
    ]
    print_table("Nodes", ["Model", "Before", *peers, "Best peer", OURS, "Judge", RAISED, "Judge"], rows)
    sound = sum(m.verdicts.get(tool) == "equivalent" for m in models.values() for tool in (OURS, RAISED))
    targets = [
        ("Results that the judge finds equivalent", f"{sound} of {2 * len(models)}", "all", sound == 2 * len(models))
    ]
    best = {name: count for name, m in models.items() if (count := m.best_peer())}
    if not best:
        return targets
    ratios = {
        tool: [models[name].nodes.get(tool, inf) / count for name, count in best.items()] for tool in (OURS, RAISED)
    }
    return [
        *targets,
        _at_most("Nodes over the best peer's, worst model", max(ratios[OURS]), 1),
        _at_most("Nodes over the best peer's, geometric mean", geometric_mean(ratios[OURS]), 0.90),
        _at_most("The same at opset 21", geometric_mean(ratios[RAISED]), 0.78),
    ]


def runtime_table(models: dict[str, Measured]) -> list[Target]:
    labels = [OURS, RAISED, CONTROL]
    rows = [[name, *(m.run_times.get(label) for label in labels)] for name, m in models.items()]
    print_table("Run time over the original's, with ONNX Runtime's optimizations on", ["Model", *labels], rows)
    targets = []
    for tool, where in ((OURS, ""), (RAISED, " at opset 21")):
        ratios = [m.run_times.get(tool, inf) for m in models.values()]
        targets.append(_at_most(f"Run time{where} over the original's, geometric mean", geometric_mean(ratios), 0.97))
        targets.append(_at_most(f"Run time{where} over the original's, worst model", max(ratios), 1.05))
    return targets


def time_tables(models: dict[str, Measured], peers: list[str]) -> list[Target]:
    tools = [*peers, OURS, RAISED]
    complete = [tool for tool in tools if all(tool in m.outcomes for m in models.values())]
    totals = {tool: sum(m.outcomes[tool].seconds for m in models.values()) for tool in complete}
    for title, field in (("Seconds from load to save", "seconds"), ("Peak memory, MiB", "peak_mib")):
        rows = [[name, *(getattr(m.outcomes.get(tool), field, None) for tool in tools)] for name, m in models.items()]
        print_table(title, ["Model", *tools], [*rows, ["Sum", *map(totals.get, tools)]] if field == "seconds" else rows)
    if OURS not in totals or ORT not in totals:
        return []
    targets = [_at_most("Load-to-save time over ONNX Runtime's, summed", totals[OURS] / totals[ORT], 1)]
    if "kokoro" in models:
        found = models["kokoro"].outcomes
        ratio = found[OURS].peak_mib / found[ORT].peak_mib
        targets.append(_at_most("Peak memory on kokoro over ONNX Runtime's", ratio, 0.35))
    return targets


def scaling_table(nodes: int) -> list[Target]:
    sizes = (nodes // 10, nodes)
    with TemporaryDirectory() as folder:
        for size in sizes:
            synthetic.long_model(size, Path(folder, f"{size}.onnx"))
        rounds = [[_run_ours(Path(folder, f"{size}.onnx")) for size in sizes] for _ in range(2)]
        best = [min(outcomes, key=lambda outcome: outcome.seconds) for outcomes in zip(*rounds, strict=True)]
        rows = [
            [size, judge.count_nodes(onnx.load(outcome.path)), outcome.seconds, outcome.peak_mib]
            for size, outcome in zip(sizes, best, strict=True)
        ]
    print_table("A generated graph", ["Nodes", "Nodes after", "Seconds", "Peak MiB"], rows)
    return [_at_most(f"Time for {sizes[1]:,} nodes over {sizes[0]:,}", best[1].seconds / best[0].seconds, 13)]


def large_table(gigabytes: float) -> list[Target]:
    with TemporaryDirectory() as folder:
        synthetic.heavy_model(gigabytes, source := Path(folder, "heavy.onnx"))
        outcome = _run_ours(source)
        counts = [judge.count_nodes(onnx.load(path, load_external_data=False)) for path in (source, outcome.path)]
        row = [source.with_suffix(".data").stat().st_size / 1e9, *counts, outcome.seconds, outcome.peak_mib]
    print_table("A generated model with external data", ["GB", "Nodes", "Nodes after", "Seconds", "Peak MiB"], [row])
    return [(f"Peak MiB on a {gigabytes:g} GB model", str(outcome.peak_mib), "under 500", outcome.peak_mib < 500)]


def _run_ours(source: Path) -> Outcome:
    return run_tool(OURS, source, source.with_suffix(".out")) or sys.exit(f"graphmill failed on {source.name}")


def _at_most(measure: str, value: float, bound: float) -> Target:
    return measure, f"{value:.3f}", f"{bound:g} or less", value <= bound


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizer", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(corpus.MODELS), default=list(corpus.MODELS))
    parser.add_argument("--peers", nargs="*", choices=peer.PEERS, default=list(peer.PEERS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers installed")
    parser.add_argument("--nodes", type=int, default=100_000, help="size of the larger generated graph")
    parser.add_argument("--gigabytes", type=float, default=3, help="size of the generated weights; needs 3x on disk")
    return parser.parse_args(argv)


if __name__ == "__main__":
    main(sys.argv[1:])

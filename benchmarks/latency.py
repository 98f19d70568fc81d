"""Times each feature through Python, the command and HTTP, and plain jobs on the corpus, beside the peers.

    python -m benchmarks.latency [--features NAME...] [--sizes NAME...] [--interfaces NAME...] [--models NAME...]

An option without names leaves its table out. Tools take turns, and each counts with its fastest run.
"""

import argparse
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import onnx
import psutil

import graphmill
from benchmarks import corpus, synthetic
from benchmarks.optimizer import ORT, OURS, run_tool
from benchmarks.tables import print_table
from graphmill.engine.inspect.describing import describe
from graphmill.engine.inspect.drawing.layout import write_layout
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.pipeline import rare_collections
from tests.support.deployment import Api, Deployment

NODES = {"small": 20, "usual": 400, "tenfold": 4000}
WIDTH = 64
NPU = json.loads(Path(__file__).with_name("npu.json").read_text())
SPECS = {
    "optimize": {"verify": False},
    "verify": {},
    "fit": {"verify": False, "target": NPU, "input_shapes": {"x": [1, WIDTH]}},
    "compress": {"compress": {}},
    "partition": {"verify": False, "partition": {"by": "stages", "count": 4}},
    "streams": {"verify": False, "streams": {"count": 4}},
    "memory": {"verify": False, "memory": {}},
}
FEATURES = (*SPECS, "compare", "inspect", "layout")
INTERFACES = ("python", "command", "http", "peer")
PEERS = {
    "optimize": ("-m", "onnxsim", "{model}", "{out}"),
    "verify": ("-m", "onnxsim", "{model}", "{out}", "4", "--test-input-shape", f"x:2,{WIDTH}"),
    "compress": ("-c", "from onnxruntime.quantization import *; quantize_dynamic(r'{model}', r'{out}')"),
    "inspect": ("-c", "import onnx; onnx.shape_inference.infer_shapes(onnx.load(r'{model}'))"),
}
"""The arguments of Python for the nearest common tool. The quantizer neither searches nor checks its result."""
REPEAT_SECONDS = 3
"""No further turn starts after this time."""
Action = Callable[[], object]


def main(argv: Sequence[str] = ()) -> None:
    options = _parse(argv)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        if options.features:
            api = _serve(stack, folder) if "http" in options.interfaces else None
            header = ["Feature", "Input", *options.interfaces, "Growth"]
            print_table("Seconds for each feature", header, feature_rows(options, folder, api))
    if options.models:
        header = ["Model", "Load to save", ORT, "Ratio", "MiB", f"{ORT} MiB", "Verified command", "onnxsim", "Ratio"]
        print_table("Seconds for plain jobs", header, corpus_rows(options))


def feature_rows(options: argparse.Namespace, folder: Path, api: Api | None) -> Iterator[list[object]]:
    """`Growth` is the first interface's time on the tenfold input over that on the usual one."""
    for size, nodes in NODES.items():
        synthetic.long_model(nodes, folder / f"{size}.onnx", WIDTH)
        graphmill.optimize(folder / f"{size}.onnx", {"verify": False}).save(folder / f"{size}.other.onnx")
    for feature in options.features:
        firsts = {}
        for size in options.sizes:
            actions = _actions(feature, folder / f"{size}.onnx", api, options.peer_python)
            seconds = fastest({name: actions[name] for name in options.interfaces if name in actions}, options)
            firsts[size] = seconds.get(options.interfaces[0])
            grown = size == "tenfold" and firsts[size] and firsts.get("usual")
            cells = (seconds.get(name, "") for name in options.interfaces)
            yield [feature, size, *cells, firsts[size] / firsts["usual"] if grown else ""]


def _actions(feature: str, model: Path, api: Api | None, peer_python: str) -> dict[str, Action]:
    """Returns the ways to use a feature, by interface."""
    out, other, command = model.with_name("out"), model.with_suffix(".other.onnx"), [sys.executable, "-m", "graphmill"]

    def upload() -> bytes:
        """Gives each upload another digest, so that the service finds nothing in its cache."""
        return model.read_bytes() + onnx.ModelProto(doc_string=uuid.uuid4().hex).SerializeToString()

    def job() -> None:
        done = api.run(upload(), SPECS[feature])
        api.get(f"/v1/jobs/{done['id']}/artifacts/model.onnx").raise_for_status()

    def gate() -> None:
        """The service compares as a gate, which also measures both models."""
        spec = {"optimize": False, "verify": False, "gate": {"compare": True}}
        done = api.run(upload(), spec, files=[("baseline", other.read_bytes())])
        api.get(f"/v1/jobs/{done['id']}/report").raise_for_status()

    def view() -> None:
        graph = api.post("/v1/graphs", files={"model": ("model.onnx", upload())}).raise_for_status().json()
        api.get(f"/v1/graphs/{graph['id']}/{feature}").raise_for_status()

    actions: dict[str, Action]
    if feature in SPECS:
        actions = {
            "python": partial(graphmill.run, model, SPECS[feature], out),
            "command": partial(_run, *command, "run", model, "-o", out, "--spec", json.dumps(SPECS[feature])),
            "http": job,
        }
    elif feature == "compare":
        actions = {
            "python": partial(graphmill.compare, model, other),
            "command": partial(_run, *command, "compare", model, other),
            "http": gate,
        }
    elif feature == "inspect":
        actions = {
            "python": partial(describe, JobFiles(model), graphmill.JobSpec()),
            "command": partial(_run, *command, "inspect", model),
            "http": view,
        }
    else:
        layout = partial(write_layout, JobFiles(model), model.with_name("layout.json"), Limits(), "scope")
        actions = {"python": rare_collections()(layout), "http": view}  # as a worker calls it
    arguments = [text.format(model=model, out=model.with_name("peer.onnx")) for text in PEERS.get(feature, ())]
    return actions | ({"peer": partial(_run, peer_python, *arguments)} if arguments else {})


def corpus_rows(options: argparse.Namespace) -> Iterator[list[object]]:
    """Load to save is unverified, in a fresh process and without imports. onnxsim's command checks nothing."""
    sums, ratios = {OURS: 0.0, ORT: 0.0}, []
    for name in options.models:
        with TemporaryDirectory() as folder:
            files = corpus.fetch(name) if name in corpus.ALL else Path(name), Path(folder, "out.onnx")
            turns = [
                [run_tool(tool, files[0], Path(folder, tool)) or sys.exit(1) for tool in sums]
                for _ in _turns(options.repeats)
            ]
            ours, theirs = (min(runs, key=lambda run: run.seconds) for runs in zip(*turns, strict=True))
            commands = {
                OURS: partial(_run, sys.executable, "-m", "graphmill", "run", *files),
                "onnxsim": partial(_run, options.peer_python, "-m", "onnxsim", *files),
            }
            command, peers_command = fastest(commands, options).values()
        sums[OURS], sums[ORT] = sums[OURS] + ours.seconds, sums[ORT] + theirs.seconds
        ratios += [command / peers_command] if command and peers_command else []
        loading = [ours.seconds, theirs.seconds, ours.seconds / theirs.seconds, ours.peak_mib, theirs.peak_mib]
        yield [files[0].stem, *loading, command, peers_command, ratios[-1] if command and peers_command else None]
    mean = geometric_mean(ratios) if ratios else None
    yield ["Sum, and geometric mean", *sums.values(), sums[OURS] / sums[ORT], "", "", "", "", mean]


def fastest(actions: Mapping[str, Action], options: argparse.Namespace) -> dict[str, float | None]:
    """Returns the seconds of each action's fastest run, or None for a command that fails."""
    clock, times = _tree_cpu_seconds if options.cpu else time.perf_counter, {name: list[float]() for name in actions}
    for _ in _turns(options.repeats):
        for name, action in actions.items():
            started = clock()
            try:
                action()
                times[name].append(clock() - started)
            except subprocess.CalledProcessError as error:
                print(f"{name} failed: {(error.stderr or error.stdout).strip()[-300:]}", file=sys.stderr)
    return {name: min(found, default=None) for name, found in times.items()}


def _turns(most: int) -> Iterator[int]:
    deadline = time.monotonic() + REPEAT_SECONDS
    return (turn for turn in range(most) if not turn or time.monotonic() < deadline)


def _tree_cpu_seconds() -> float:
    """Counts this process, its living descendants, and those that any of them has waited for."""
    return sum(sum(one.cpu_times()[:4]) for one in (psutil.Process(), *psutil.Process().children(recursive=True)))


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True)


def _serve(stack: ExitStack, folder: Path) -> Api:
    server = stack.enter_context(Deployment(folder)).serve()
    server.logged(message="worker started")
    api = stack.enter_context(Api(server.url))
    api.run()  # waits until the worker's child process is ready
    return api


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__.splitlines()[0])
    parser.add_argument("--features", nargs="*", choices=FEATURES, default=FEATURES)
    parser.add_argument("--sizes", nargs="+", choices=NODES, default=list(NODES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--models", nargs="*", default=list(corpus.MODELS), help="names in the corpus, or files")
    parser.add_argument("--repeats", type=int, default=3, help="the most runs of each tool")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has onnxsim")
    parser.add_argument("--cpu", action="store_true", help="count the CPU time of all processes, but for load to save")
    return parser.parse_args(argv)


if __name__ == "__main__":
    main(sys.argv[1:])

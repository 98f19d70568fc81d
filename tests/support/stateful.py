"""Stateful graphs in a line or two of text, and jobs on them."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import graphmill
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.report import Report

SQUARE = {"dtype": "float32", "shape": [2, 2]}


def sketch(text, outputs=None, **overrides):
    """Graph JSON from `name Op input... ^predecessor...; ...`. Nodes give one 2x2 tensor unless overridden."""
    nodes = []
    for line in filter(str.strip, text.split(";")):
        name, op, *edges = line.split()
        node = {"name": name, "op": op, "inputs": [edge for edge in edges if edge[0] != "^"]}
        node["after"] = [edge[1:] for edge in edges if edge[0] == "^"]
        if op != "NoOp":
            node["outputs"] = [dict(SQUARE) for _ in range(2 if op in ("Switch", "Pair") else 1)]
        nodes.append(node | overrides.get(name, {}))
    return {"nodes": nodes} | ({"outputs": outputs.split()} if outputs else {})


@dataclass
class Result:
    graph: dict
    report: Report

    @property
    def names(self):
        return sorted(node["name"] for node in self.graph["nodes"])

    @property
    def fired(self):
        return set(self.report.optimize.rules)

    def __getitem__(self, name):
        return {"inputs": [], "after": []} | next(node for node in self.graph["nodes"] if node["name"] == name)

    def marks(self, key):
        outputs = ((node["name"], output) for node in self.graph["nodes"] for output in node.get("outputs", []))
        return {name: output[key] for name, output in outputs if key in output}


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def load(content, limits=None, format=None):
    with TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(as_bytes(content))
        return load_model(JobFiles(Path(folder, "in")), limits, format)


def run(content, spec=None, **files):
    with TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(as_bytes(content))
        report = graphmill.run(Path(folder, "in"), spec, Path(folder, "out"), **files)
        return Result(json.loads(Path(folder, "out", "graph.json").read_bytes()), report)


def optimized(content, *only, fires=None):
    """Runs these rules, or all. Verification is off, because it would hide a wrong rule by rolling it back.

    `fires` names exactly the rules that must fire, separated by spaces.
    """
    result = run(content, {"optimize": {"only": list(only)}, "verify": False})
    assert result.report.optimize.failed_rules == {}
    assert result.report.optimize.looping_rules == []
    assert fires is None or result.fired == set(fires.split())
    load(result.graph)
    return result


def round_trip(content):
    """The graph JSON of any file, checked to come out of a second pass unchanged."""
    spec = {"optimize": False, "verify": False}
    first = run(content, spec)
    assert run(first.graph, spec).graph == first.graph
    return first


def random_program(seed):
    """A graph that has no races by construction: each access waits for the earlier ones that it conflicts with."""
    rng = random.Random(seed)
    lines = ["in0 Data", "in1 Data", "c0 Const", "c1 Const"]
    values, names = ["in0", "in1", "c0", "c1"], []
    variables = [f"v{number}" for number in range(rng.randint(1, 5))]
    lines += [f"{name} Variable" for name in variables]
    homes = {name: name for name in variables}
    last_write, reads = dict.fromkeys(variables), {name: [] for name in variables}

    def pick():
        if rng.random() < 0.12:
            return rng.choice(list(homes))
        return values[-1] if rng.random() < 0.6 else rng.choice(values)

    for number in range(rng.randint(4, 24)):
        name, op = f"n{number}", rng.choice(_RANDOM_OPS)
        writes = op.startswith("Assign")
        inputs = [pick() for _ in range({"NoOp": 0, "Add": 2, "Mul": 2, "Sub": 2, "MatMul": 2}.get(op, 1))]
        after = {rng.choice(names) for _ in range(rng.choice((0, 0, 0, 1, 2)) + (op == "NoOp")) if names}
        if op == "Reshape" and inputs[0] in homes:
            homes[name] = homes[inputs[0]]
        else:
            for variable in (homes[value] for value in inputs if value in homes):
                after.add(last_write[variable])
                reads[variable].append(name)
        if writes:
            inputs.insert(0, rng.choice(list(homes)))
            variable = homes[name] = homes[inputs[0]]
            after.update(reads[variable], [last_write[variable]])
            last_write[variable], reads[variable] = name, []
        lines.append(" ".join([name, op, *inputs, *sorted(f"^{predecessor}" for predecessor in after - {None, name})]))
        names.append(name)
        if op != "NoOp" and name not in homes:
            values.append(name)
    outputs = " ".join(dict.fromkeys(rng.choices([*values[2:], *homes], k=2))) if rng.random() < 0.8 else None
    rng.shuffle(lines)
    return sketch(";".join(lines), outputs, c0={"value": 0.5}, c1={"value": rng.choice((0.5, -0.5))})


_RANDOM_OPS = (
    *("Add", "Mul", "Sub", "MatMul", "Neg", "Neg", "Tanh", "Tanh", "Relu", "Identity", "Identity", "StopGradient"),
    *("Reshape", "NoOp", "Assign", "Assign", "Assign", "AssignAdd"),
)

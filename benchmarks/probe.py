"""Asks a compiler about many forms of each op, and writes its answers into the table of its target.

    python -m benchmarks.probe qnn|tensorrt|openvino [OP...]

A table keeps its other keys, and what it says of ops and attributes that are not probed, such as Q/DQ. For example,
TensorRT casts to uint8 only at an output, which a model of one node cannot show.
"""

import json
import sys
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from benchmarks.op_forms import OPS, Variant, variants
from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.registry import runtime_of
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets.catalog import FOLDER

_HIGHEST_RANK = 8


def compiler(name: str, folder: Path) -> JobRuntime:
    return JobRuntime(runtime_of(TargetSpec(runtime=name)), 60, 4096, folder)


def takes(runtime: JobRuntime, model: onnx.ModelProto) -> bool:
    onnx.save(model, path := runtime.scratch / "probe.onnx")
    try:
        return not runtime.refusals(path)
    except StoppedError:
        return False


def probe(runtime: JobRuntime, op: str, max_rank: int) -> dict | None:
    """Returns the op's limits, or None if the compiler refuses its plain form."""
    forms = variants(op)
    if not takes(runtime, (plain := next(forms)).model):
        return None
    answers = [
        (form, takes(runtime, form.model)) for form in forms if form.respect != "ranks" or form.value <= max_rank
    ]
    limits: dict = {}
    for respect in dict.fromkeys(form.respect for form, is_taken in answers if not is_taken):
        taken, refused = (
            [f.value for f, is_taken in answers if f.respect == respect and is_taken == side] for side in (1, 0)
        )
        if respect == "dtypes":
            limits["dtypes"] = [OPS[op].dtype, *taken]
        elif respect == "ranks":
            limits["ranks"] = _ranks(plain, taken, refused, max_rank)
        elif respect == "computed":
            limits["constant_inputs"] = refused
        elif respect == "outputs":
            limits["max_outputs"] = OPS[op].outputs[0]
        else:
            values = [one[0] if isinstance(one, list) else one for one in (OPS[op].choices[respect][0], *taken)]
            limits.setdefault("attributes", {})[respect] = values
    return limits


def _ranks(plain: Variant, taken: list[int], refused: list[int], max_rank: int) -> list[int]:
    """A rank that was not tried counts as the nearest one that was."""
    tried = [len(plain.model.graph.input[0].type.tensor_type.shape.dim), *taken, *refused]
    return [rank for rank in range(max_rank + 1) if min(tried, key=lambda one: abs(one - rank)) not in refused]


def table_text(table: dict) -> str:
    """Writes the ops in wrapped lines, and each op's limits in one."""
    ops, limits = table["conditions"]["ops"], table["conditions"]["limits"]
    rest = {key: one for key, one in table["conditions"].items() if key not in ("ops", "limits")}
    lines = ["{", *(f"  {json.dumps(key)}: {json.dumps(one)}," for key, one in table.items() if key != "conditions")]
    lines += ['  "conditions": {', *(f"    {json.dumps(key)}: {json.dumps(one)}," for key, one in rest.items())]
    lines += [
        '    "ops": [',
        *(f"      {line}" for line in textwrap.wrap(json.dumps(sorted(ops))[1:-1], 112)),
        "    ],",
    ]
    rows = ",\n".join(f"      {json.dumps(op)}: {json.dumps(limits[op])}" for op in sorted(limits))
    return "\n".join([*lines, '    "limits": {', rows, "    }", "  }", "}", ""])


def main(name: str, *ops: str) -> None:
    table = json.loads((path := FOLDER / f"{name}.json").read_text())
    conditions = table["conditions"]
    with TemporaryDirectory() as folder:
        runtime = compiler(name, Path(folder))
        table["version"] = str(runtime.description)
        found = {op: probe(runtime, op, conditions.get("max_rank", _HIGHEST_RANK)) for op in ops or OPS}
    for op, limits in found.items():
        old = conditions["limits"].get(op, {}).get("attributes", {})
        if limits is not None and (kept := {name: old[name] for name in old if name not in OPS[op].choices}):
            limits["attributes"] = kept | limits.get("attributes", {})
    conditions["ops"] = [*(set(conditions["ops"]) - found.keys()), *(op for op in found if found[op] is not None)]
    conditions["limits"] = {op: limits for op, limits in (conditions["limits"] | found).items() if limits}
    path.write_text(table_text(table))


if __name__ == "__main__":
    main(*sys.argv[1:])

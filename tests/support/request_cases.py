"""Runs a case of `tests/requests` as a job, and judges the result in ONNX Runtime with and without its optimizations.

A case is ONNX text. Inputs named `w_*` become seeded weights, and those named `wp_*` positive ones. Its header has a
line `# Key: value` for each of these that it needs:

    Trap, Right   what can go wrong, and what should happen
    Spec          the job
    Samples       how many seeded samples the job gets
    Fits          yes: the result must fit the target. no: the report must not say that it does
    Expect        a Python expression over report, ops, model, size (result over original), inputs, outputs, warnings
                  and verdict
    Refusal       ok: a GraphmillError is a right outcome too
    Twin          old=new or old->new: replacements that give a float32 reference, if the runtime cannot run the case
    Ranges        JSON: {input: [low, high]}
    Axes          JSON: the batch axis of inputs and outputs, where it is not 0
    Half          also run the result in real float16, unless the report lists a misfit or an approximation
    Compare       JSON keywords: `compare` the twin with the case instead. It must not pass without a reason
    Overridable   the weights stay inputs too
    Unjudged      values are not compared
    Unchecked     ONNX's checker infers no shapes
    Cosine, Tolerance   how close the result must be. The default is 1e-4 of the largest value
"""

import json
import re
from collections import Counter

import numpy as np
import onnx
import onnx.inliner
import onnx.reference

import graphmill
from tests.support import judge


def dims(value):
    return [d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in value.type.tensor_type.shape.dim]


def with_weights(text, overridable=False):
    """Parses a model, and gives its inputs `w_*` and `wp_*` seeded values."""
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(7)
    for value in [value for value in model.graph.input if re.match("wp?_", value.name)]:
        shape, dtype = dims(value), judge.dtype_of(value)
        normal, uniform = rng.normal(size=shape), rng.uniform(0.5, 1.5, shape)
        if dtype == np.uint8:
            data = np.clip(normal * 20 + 128, 0, 255)
        elif dtype.kind in "iu":
            data = np.clip(normal * 20, -63 if dtype.kind == "i" else 0, 63)
        elif value.name.startswith("wp_"):
            data = uniform
        else:
            data = normal / np.sqrt(np.prod(shape[1:]) if len(shape) > 2 else max(shape, default=1))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data).astype(dtype), value.name))
        if not overridable:
            model.graph.input.remove(value)
    return model


def _fed(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


class Case:
    def __init__(self, text):
        self.header = dict(re.findall(r"^# (\w+): (.*)", text, re.M))
        self.spec, self.ranges, self.axes = (json.loads(self.header.get(k, "{}")) for k in ("Spec", "Ranges", "Axes"))
        self.original = with_weights(text, "Overridable" in self.header)
        for pair in self.header.get("Twin", "").split():
            text = text.replace(*(pair.split("->") if "->" in pair else pair.split("=", 1)))
        self.reference = with_weights(text)

    def check(self, folder):
        if "Compare" in self.header:
            self._check_comparison()
            return
        source = folder / "in.onnx"
        onnx.save(self.original, source)
        try:
            report = graphmill.run(source, self.spec, folder / "out", samples=self._samples(folder))
        except graphmill.GraphmillError:
            if self.header.get("Refusal") == "ok":
                return
            raise
        saved = folder / "out/model.onnx"
        report, result = report.model_dump(mode="json"), onnx.load(saved)
        onnx.checker.check_model(result, full_check="Unchecked" not in self.header)
        if not {"Random", "Unjudged"} & set(self.header):
            self._check_values(result)
        if "Half" in self.header and report["target"]["fits"] and not report["target"]["approximations"]:
            assert self._difference_in_float16(result) is None
        self._check_report(report, result, saved.stat().st_size / source.stat().st_size)

    def feed(self, model, turn):
        rng, sizes, arrays = np.random.default_rng(turn), {}, {}
        for value in _fed(model):
            shape = [
                d if isinstance(d, int) and d >= 0 else sizes.setdefault(d, (2, 3, 1, 5, 8)[(turn + len(sizes)) % 5])
                for d in dims(value)
            ]
            dtype, span = judge.dtype_of(value), self.ranges.get(value.name)
            if dtype.kind == "O":
                data = rng.choice(["red", "green", "blue", "none"], shape)
            elif dtype.kind == "b":
                data = np.full(shape, turn % 2) if np.prod(shape) == 1 else rng.integers(0, 2, shape)
            elif dtype.kind in "iu":
                data = rng.integers(*(span or (0, 4)), shape)
            else:
                data = rng.uniform(*span, shape) if span else rng.normal(size=shape)
            arrays[value.name] = np.asarray(data).astype(dtype)
        return arrays

    def _samples(self, folder):
        if "Samples" not in self.header:
            return None
        arrays = {
            f"{turn}/{name}": array.astype(str) if array.dtype == object else array
            for turn in range(int(self.header["Samples"]))
            for name, array in self.feed(self.original, turn).items()
        }
        np.savez(folder / "in.npz", **arrays)
        return folder / "in.npz"

    def _check_comparison(self):
        assert self._difference_in_float16(self.original), "the case must overflow"
        found = graphmill.compare(self.reference, self.original, **json.loads(self.header["Compare"]))
        assert found.status != "passed" or found.reason

    def _check_report(self, report, result, size):
        warnings = [warning["code"] for warning in report.get("warnings") or []]
        assert not {"rule_rolled_back", "rule_failed"} & set(warnings), report["warnings"]
        if "Fits" in self.header:
            assert report["target"]["fits"] == (self.header["Fits"] == "yes"), report["target"]["unsupported"]
        nodes = [node for body in (result.graph, *result.functions) for node in judge.all_nodes(body.node)]
        facts = {
            "ops": Counter(node.op_type for node in nodes if node.op_type != "Constant"),
            "size": size,
            "inputs": {value.name: dims(value) for value in result.graph.input},
            "outputs": {value.name: dims(value) for value in result.graph.output},
            "warnings": warnings,
            "verdict": (report.get("verification") or {}).get("status"),
        }
        expected = self.header.get("Expect", "True")
        assert eval(expected, facts | {"report": report, "model": result, "onnx": onnx}), f"{expected}, but {facts}"

    def _check_values(self, result):
        reference, cut_inputs = self.reference, self.spec.get("inputs", [])
        if cuts := self.spec.get("outputs", []) + cut_inputs:
            reference = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(reference))
            known = {value.name for value in reference.graph.output}
            reference.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts if name not in known)
        if self.axes:
            fixed = [v.name for v in _fed(result) if isinstance(dims(v)[self.axes.get(v.name, 0)], int)]
            assert not fixed, "all rows share these inputs"
        old = {new: name for name, new in self.spec.get("rename", {}).items()}
        names = [old.get(value.name, value.name) for value in result.graph.output]
        dtypes = {value.name: judge.dtype_of(value) for value in _fed(reference)}
        original = judge.session(reference)
        for optimized in (False, True):
            candidate = judge.session(result, optimized)
            for turn in range(100, 106):
                given, arrays = self.feed(result, turn), self.feed(reference, turn)
                arrays |= {k: np.asarray(v, dtypes[k]) for k, v in self.spec.get("constants", {}).items()}
                if cut_inputs:
                    known = arrays | dict(zip(cut_inputs, original.run(cut_inputs, arrays), strict=True))
                    given = {v.name: known[old.get(v.name, v.name)].astype(judge.dtype_of(v)) for v in _fed(result)}
                else:
                    arrays |= {old.get(k, k): v.astype(dtypes[old.get(k, k)]) for k, v in given.items()}
                run = self._row_by_row if "rebatch" in self.spec else lambda session, *request: session.run(*request)
                for name, want, got in zip(
                    names, run(original, names, arrays), candidate.run(None, given), strict=True
                ):
                    assert self._difference(want, got) is None, f"{name}, with {optimized=}"

    def _row_by_row(self, original, names, arrays):
        """Runs a model with a fixed batch on each row of `arrays`, and stacks the results."""
        first = _fed(self.reference)[0]
        axis = self.axes.get(first.name, 0)
        batch = dims(first)[axis] if isinstance(dims(first)[axis], int) else 1

        def repeat(name, row):
            along = self.axes.get(name, 0)
            return arrays[name] if along is None else arrays[name].take([row] * batch, along)

        rows = range(arrays[first.name].shape[axis])
        runs = [original.run(names, {name: repeat(name, row) for name in arrays}) for row in rows]
        axes = [self.axes.get(name, 0) for name in names]
        return [np.concatenate([run[i].take([0], along) for run in runs], along) for i, along in enumerate(axes)]

    def _difference_in_float16(self, model):
        """ONNX Runtime's CPU provider computes float16 in float32, but the reference evaluator does not."""
        given = self.feed(model, 100)
        widened = {value.name: given[value.name].astype(judge.dtype_of(value)) for value in _fed(self.reference)}
        with np.errstate(all="ignore"):
            actual = list(onnx.reference.ReferenceEvaluator(model).run(None, given))
            return self._difference(judge.session(self.reference).run(None, widened), actual)

    def _difference(self, want, got):
        """Says why two outputs disagree, if they do. Their dtypes may differ, since a job can retype them."""
        if isinstance(want, list):
            return "length" if len(want) != len(got) else next(filter(None, map(self._difference, want, got)), None)
        if isinstance(want, dict):
            return self._difference(np.array(list(want.values())), np.array([got[key] for key in want]))
        if want.shape != got.shape:
            return f"shape {got.shape} instead of {want.shape}"
        if want.dtype.kind != "f":
            return None if "Cosine" in self.header or np.array_equal(want, got) else "values"
        want, got = want.astype(float), got.astype(float)
        if "Cosine" not in self.header:
            return judge.differs(want, got, float(self.header.get("Tolerance", 1e-4)))
        if want.any() and not got.any():
            return "all zeros"
        cosine = np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got) if want.any() else 1
        return None if cosine >= float(self.header["Cosine"]) else f"cosine {cosine:.4f}"

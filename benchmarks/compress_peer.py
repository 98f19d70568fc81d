"""Compresses one model with a recipe of ONNX Runtime's tools, or with NNCF if that is installed.

    python -m benchmarks.compress_peer RECIPE NAME OUT.onnx

`tuned` means a scale for each channel and 7-bit weights, which cannot saturate on AVX2.
"""

import os
import sys
from pathlib import Path

import onnx
import onnx.version_converter
from onnxruntime import quantization

from benchmarks import compress_fidelity, compress_inputs
from tests.support.judge import Feed

RECIPES = ("dynamic", "dynamic_tuned", "static", "static_tuned", "blocks8", "blocks4", "nncf")
TUNED = {"per_channel": True, "reduce_range": True}
FIRST_OPSET_WITH_CHANNEL_SCALES = 13


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def compress(recipe: str, source: Path, result: Path, feeds: list[Feed]) -> None:
    if recipe == "dynamic":
        quantization.quantize_dynamic(source, result)
    elif recipe == "dynamic_tuned":
        quantization.quantize_dynamic(source, result, op_types_to_quantize=["MatMul", "Gemm", "Gather"], **TUNED)
    elif recipe.startswith("static"):
        _static(onnx.load(source), result, feeds, tuned=recipe.endswith("tuned"))
    elif recipe.startswith("blocks"):
        _blocks(onnx.load(source), result, bits=int(recipe[-1]))
    else:
        _nncf(onnx.load(source), result, feeds)


def _static(model: onnx.ModelProto, result: Path, feeds: list[Feed], *, tuned: bool) -> None:
    opset = max(entry.version for entry in model.opset_import if not entry.domain)
    if tuned and opset < FIRST_OPSET_WITH_CHANNEL_SCALES:
        model = onnx.version_converter.convert_version(model, FIRST_OPSET_WITH_CHANNEL_SCALES)
    prepared = str(result.with_name("prepared.onnx"))
    onnx.save(model, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    options = TUNED | {"activation_type": quantization.QuantType.QUInt8} if tuned else {}
    quantization.quantize_static(prepared, result, Reader(feeds), **options)


def _blocks(model: onnx.ModelProto, result: Path, bits: int) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, bits=bits, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def _nncf(model: onnx.ModelProto, result: Path, feeds: list[Feed]) -> None:
    os.environ["NNCF_CI"] = "1"  # turns its telemetry off
    import nncf

    kind = nncf.ModelType.TRANSFORMER if sum(node.op_type == "Softmax" for node in model.graph.node) > 1 else None
    onnx.save(nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind), result)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [recipe, name, path] if recipe in RECIPES:
            compress(recipe, compress_fidelity.model_path(name), Path(path), compress_inputs.feeds(name)[0])
        case _:
            sys.exit(__doc__)

"""All use of ONNX Runtime's private names. A test checks each of them, since any release may change them."""

from functools import cache
from typing import Any


def skip_input_check(session: Any) -> None:
    """Turns off a check in Python whose time is quadratic in the number of inputs. There is no public switch for it.

    The runtime's own code still reports a missing input.
    """
    session._validate_input = lambda names: None


@cache
def cpu_kernels() -> dict[tuple[str, str], list[tuple[int, int, set[str]]]]:
    """Returns the first opset, the last opset and the types of each CPU kernel, by domain and op.

    No public function lists the kernels, and loading a model for each op, opset and dtype would be too slow for rules.
    """
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels: dict[tuple[str, str], list[tuple[int, int, set[str]]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            types = {name for names in kernel.type_constraints.values() for name in names}
            first, last = kernel.version_range
            kernels.setdefault((kernel.domain, kernel.op_name), []).append((first, last, types))
    return kernels

"""Converts the ops of the domain ai.onnx.ml, whose versions are counted apart from the standard opset."""

import numpy as np

from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before

_LIST_NAMES = {"string": "string", "int64": "int64", "float32": "float"}


@before(4, "LabelEncoder")
def _label_lists(change: Downgrade) -> None:
    attrs = change.node.attrs
    for role in ("keys", "values", "default"):
        if (tensor := attrs.get(f"{role}_tensor")) is None:
            continue
        name = _LIST_NAMES.get(tensor.dtype) or change.refuse(f"{role} of {tensor.dtype}")
        items = tensor.numpy().ravel().tolist()
        listed = {f"default_{name}": items[0]} if role == "default" else {f"{role}_{name}s": items}
        change.edit(**listed, **{f"{role}_tensor": None})
    keys = [key for name, items in change.node.attrs.items() if name.startswith("keys_") for key in items]
    if len(set(keys)) < len(keys) or any(isinstance(key, float) and np.isnan(key) for key in keys):
        change.refuse("repeated or NaN keys")


@before(3, "TreeEnsembleClassifier", "TreeEnsembleRegressor")
def _float_lists(change: Downgrade) -> None:
    for name, tensor in change.node.attrs.items():
        if name.endswith("_as_tensor"):
            numbers = tensor.numpy().ravel()
            if not np.array_equal(numbers.astype(np.float32), numbers):
                change.refuse(f"{name!r}, whose numbers float32 cannot hold")
            change.edit(**{name: None, name.removesuffix("_as_tensor"): numbers.tolist() or None})

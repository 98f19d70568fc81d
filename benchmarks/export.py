"""Exports four more models into the corpus folder with PyTorch's default exporter. The benchmarks then include them.

    python -m benchmarks.export [resnet18] [smollm2] [vit] [swin]

It needs torch, transformers and onnxscript, which `make bench` does not install. resnet18 and smollm2 have their
published weights. The weights of vit and swin are seeded.
"""

import os
import sys
from pathlib import Path

import torch
import transformers

# Not imported from `corpus`, which needs ONNX Runtime: this script often runs in an environment of its own.
CACHE = Path(os.environ.get("CORPUS_DIR", Path.home() / ".cache/graphmill-corpus"))


class Classifier(torch.nn.Module):
    """Returns just the logits of an image classifier."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels).logits


class Decoder(torch.nn.Module):
    """Takes and returns a language model's key-value cache as plain tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        output = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        present = [tensor for layer in output.past_key_values.layers for tensor in (layer.keys, layer.values)]
        return output.logits, *present


def with_noise(model: torch.nn.Module) -> torch.nn.Module:
    """A new model's biases are 0 and its scales 1, so an optimizer could simply remove them."""
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model


def export_classifier(model: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        Classifier(model).eval(),
        (torch.randn(2, 3, 224, 224),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


def resnet18(path: Path) -> None:
    export_classifier(transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18"), path)


def vit(path: Path) -> None:
    config = transformers.ViTConfig(
        hidden_size=192, num_attention_heads=3, intermediate_size=768, num_hidden_layers=4, num_labels=10
    )
    export_classifier(with_noise(transformers.ViTForImageClassification(config)), path)


def swin(path: Path) -> None:
    config = transformers.SwinConfig(depths=[2, 2], num_heads=[3, 6], num_labels=10, attn_implementation="eager")
    export_classifier(with_noise(transformers.SwinForImageClassification(config)), path)


def smollm2(path: Path) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    entries = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    head_size = config.hidden_size // config.num_attention_heads
    past = [torch.randn(2, config.num_key_value_heads, 5, head_size) for _ in entries]
    token_dims = {0: "batch", 1: "seq"}
    torch.onnx.export(
        Decoder(model).eval(),
        (torch.randint(1000, (2, 3)), torch.ones(2, 8).long(), torch.arange(5, 8).repeat(2, 1), past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{entry}" for entry in entries)],
        output_names=["logits", *(f"present.{entry}" for entry in entries)],
        dynamic_shapes=(token_dims, {0: "batch", 1: "total"}, token_dims, [{0: "batch", 2: "past"}] * len(entries)),
        verbose=False,
    )


EXPORTS = {export.__name__: export for export in (resnet18, smollm2, vit, swin)}

if __name__ == "__main__":  # there is no `main`, or `python -m benchmarks` would take this for a benchmark
    if not EXPORTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or EXPORTS:
        torch.manual_seed(0)
        EXPORTS[name](CACHE / f"{name}.onnx")

"""Exports more models into the corpus folder with PyTorch. The benchmarks then include them.

    python -m benchmarks.export [resnet18] [smollm2] [vit] [swin] [detr] [joined_head] [sst2] [ner]

It needs torch, transformers and onnxscript, which `make bench` does not install. The weights of vit, swin and
joined_head are seeded, and the others are the published ones. Only `benchmarks.compress` uses the last four.
Set USE_HUB_KERNELS=0 if transformers asks for the package `kernels`.
"""

import os
import re
import sys
from pathlib import Path

import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download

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


class Fields(torch.nn.Module):
    """Takes a model's inputs in order, and returns some fields of its output."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], fields: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.fields = model, inputs, fields

    def forward(self, *arrays):
        output = self.model(**dict(zip(self.inputs, arrays, strict=True)))
        return tuple(output[field] for field in self.fields)


class JoinedHead(torch.nn.Module):
    """A detector whose one output has, for each place of a grid, a box in pixels and then the scores of 20 classes."""

    STRIDE, SIDE = 8, 28

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for before, after, stride in [(3, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]:
            layers += [torch.nn.Conv2d(before, after, 3, stride, 1), torch.nn.SiLU()]
            torch.nn.init.kaiming_normal_(layers[-2].weight)
        self.body = torch.nn.Sequential(*layers)
        self.sides, self.classes = torch.nn.Conv2d(128, 4, 1), torch.nn.Conv2d(128, 20, 1)
        torch.nn.init.normal_(self.sides.weight, std=0.25)
        torch.nn.init.normal_(self.classes.weight, std=0.6)
        torch.nn.init.constant_(self.classes.bias, -6)
        places = torch.arange(self.SIDE) + 0.5
        self.register_buffer("grid", torch.stack(torch.meshgrid(places, places, indexing="xy")).reshape(1, 2, -1))

    def forward(self, pixels):
        features = torch.tanh(self.body(pixels))
        features = features - features.mean((2, 3), keepdim=True)
        before, after = (8 * torch.sigmoid(self.sides(features))).flatten(2).chunk(2, 1)
        boxes = torch.cat([self.grid + (after - before) / 2, before + after], 1) * self.STRIDE
        return torch.cat([boxes, torch.sigmoid(self.classes(features)).flatten(2)], 1)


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


def export_traced(model: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str], path: Path) -> None:
    """Uses the TorchScript exporter, as most published files do. Texts may have any length."""
    dims = {name: {0: "batch", 1: "seq"} for name, example in inputs.items() if example.ndim == 2}
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": dims}
    torch.onnx.export(model.eval(), tuple(inputs.values()), path, opset_version=17, dynamo=False, **names)


def _without_timm(key: str) -> str:
    key = key.replace("model.conv1.", "model.embedder.embedder.convolution.")
    key = key.replace("model.bn1.", "model.embedder.embedder.normalization.")
    key = re.sub(r"layer(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.", key)
    key = re.sub(r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution", key)
    key = re.sub(r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization", key)
    return key.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")


def detr(path: Path) -> None:
    """The backbone's weights are moved to the same ResNet-50 in transformers, since timm's needs torchvision."""
    name = "facebook/detr-resnet-50"
    weights = safetensors.torch.load_file(hf_hub_download(name, "model.safetensors"))
    renamed = {_without_timm(key) if "backbone" in key else key: value for key, value in weights.items()}
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model, found = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=renamed, output_loading_info=True
    )
    assert not found["missing_keys"], found
    inputs, outputs = {"pixel_values": torch.randn(1, 3, 320, 320)}, ["logits", "pred_boxes"]
    export_traced(Fields(model, list(inputs), outputs), inputs, outputs, path)


def joined_head(path: Path) -> None:
    export_traced(JoinedHead(), {"pixel_values": torch.randn(1, 3, 224, 224)}, ["output0"], path)


def export_text_classifier(model: torch.nn.Module, path: Path) -> None:
    inputs = {
        "input_ids": torch.randint(1000, (2, 9)),
        "attention_mask": torch.arange(18).reshape(2, 9).less(15).long(),
    }
    export_traced(Fields(model, list(inputs), ["logits"]), inputs, ["logits"], path)


def sst2(path: Path) -> None:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    export_text_classifier(transformers.AutoModelForSequenceClassification.from_pretrained(name), path)


def ner(path: Path) -> None:
    export_text_classifier(transformers.AutoModelForTokenClassification.from_pretrained("dslim/bert-base-NER"), path)


EXPORTS = {export.__name__: export for export in (resnet18, smollm2, vit, swin, detr, joined_head, sst2, ner)}

if __name__ == "__main__":  # there is no `main`, or `python -m benchmarks` would take this for a benchmark
    if not EXPORTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or EXPORTS:
        torch.manual_seed(0)
        EXPORTS[name](CACHE / f"{name}.onnx")

"""Realistic inputs for the models of `benchmarks.compress`: 64 to calibrate on, and 128 others to judge on.

The photographs are scikit-image's. They are few, so both sets hold crops of the same ones, but never the same crop.
"""

import itertools
import re
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tests.support.judge import Feed

PHOTOS = "astronaut chelsea coffee rocket camera coins retina brick grass hubble_deep_field"
PHOTOS_OF_OBJECTS = "astronaut chelsea coffee camera stereo_motorcycle"
SST2, NER = WORD_LISTS = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER"
"""These models publish a list of words in place of a tokenizer's file."""
PHRASES = {
    "review": "the {part} is {opinion}|{opinion} {part} , {but} the {part} is {opinion}|"
    "i found the {part} {opinion} , {but} {verdict}|{verdict}|a film whose {part} is {opinion} and {opinion}",
    "part": "plot|acting|script|ending|score|camera work|dialogue|first hour|pace|cast|direction|humour",
    "opinion": "superb|dull|moving|predictable|strange|fine|uneven|charming|too long|simple|loud|not bad|familiar|"
    "a mess|quiet|ambitious|forgettable|dark|clever|slow|passable|old-fashioned|hard to describe|what you expect",
    "but": "but|and|although|so|and yet|while",
    "verdict": "i would see it again|i left early|it has its moments|wait for the video|children may like it|"
    "it could have been worse|it stays with you|nothing much happens|it tries hard|you have seen it before",
    "news": "{person} of {group} {said} on Monday that {event} .|{event} , {person} {said} in {place} .|"
    "{group} {said} that {person} will move to {place} .|After {event} , {people} fans thanked {person} .",
    "event": "{group} beat {group} in {place}|talks with {people} officials had failed|{place} would host the final|"
    "shares of {group} fell by 3 percent|{person} had joined {group}|the road from {place} to {place} was closed",
    "person": "{first} {last}|{last}|Dr. {last}|{first}",
    "first": "Maria|Chen|Jordan|Amina|Victoria|Pierre|Sven|Priya|Austin|Kofi|Yuki|Florence|Omar",
    "last": "Okafor|Washington|Lindqvist|Ford|Tanaka|Morgan|Kowalski|Silva|Lincoln|Haddad|Baker|Nguyen",
    "group": "Siemens|the United Nations|Arsenal|Ford|Reuters|Amazon|Santos|the World Bank|Nokia|Ajax|Morgan Stanley",
    "place": "Lagos|Washington|New Zealand|Lyon|Jordan|Osaka|Santiago|Georgia|the Alps|Victoria|Hong Kong|Tromso",
    "people": "German|Brazilian|European|Kenyan|Olympic|Dutch|Korean|Catholic",
    "said": "said|denied|announced|told reporters|warned",
}
"""A small grammar. Its mixed opinions and ambiguous names give near ties, as real texts do."""


def _sentences(rng: np.random.Generator) -> list[str]:
    """Returns sentences from Python's own manual."""
    found = re.findall(r"[A-Z][a-z]+(?: [a-z]+,?){7,40}\.", " ".join(" ".join(topics.values()).split()))
    return list(rng.permutation(sorted(set(found))))


def _from_manual(rng: np.random.Generator) -> Iterator[str]:
    sentences = _sentences(rng)
    return map(" ".join, zip(sentences[::2], sentences[1::2], strict=False))


def _from_grammar(start: str, rng: np.random.Generator) -> Iterator[str]:
    def expand(name: str) -> str:
        return re.sub(r"{(\w+)}", lambda match: expand(match[1]), rng.choice(PHRASES[name].split("|")))

    return iter(dict.fromkeys(f"{expand(start)} {expand(start)}" for _ in range(256)))


def text(tokenizer: str, inputs: list[str], rng: np.random.Generator, texts: Callable = _from_manual) -> Iterator[Feed]:
    from tokenizers import Tokenizer
    from tokenizers.implementations import BertWordPieceTokenizer

    if tokenizer in WORD_LISTS:
        from huggingface_hub import hf_hub_download

        encoder = BertWordPieceTokenizer(hf_hub_download(tokenizer, "vocab.txt"), lowercase="uncased" in tokenizer)
    else:
        encoder = Tokenizer.from_pretrained(tokenizer)
    for content in texts(rng):
        encoding = encoder.encode(content)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]], "int64")
        made = {
            "input_ids": ids,
            "attention_mask": 0 * ids + 1,
            "token_type_ids": 0 * ids,
            "position_ids": np.arange(ids.size)[None],
        }
        yield {name: made[name] for name in inputs}


def prompts(tokenizer: str, layers: int, heads: int, rng: np.random.Generator) -> Iterator[Feed]:
    empty = np.zeros((1, heads, 0, 64), "float32")
    past = {f"past_key_values.{layer}.{part}": empty for layer in range(layers) for part in ("key", "value")}
    return (feed | past for feed in text(tokenizer, ["input_ids", "attention_mask", "position_ids"], rng))


def _crops(names: str, side: int, least: float, rng: np.random.Generator) -> Iterator[Image.Image]:
    import skimage.data

    loaded = (getattr(skimage.data, name)() for name in names.split())
    images = [Image.fromarray(found[0] if isinstance(found, tuple) else found).convert("RGB") for found in loaded]
    for image in itertools.cycle(images):
        cut = int(min(image.size) * rng.uniform(least, 1))
        left, top = (int(rng.integers(size - cut + 1)) for size in image.size)
        yield image.crop((left, top, left + cut, top + cut)).resize((side, side))


def _normalized(image: Image.Image) -> Feed:
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": pixels.transpose(2, 0, 1)[None].astype("float32")}


def photos(rng: np.random.Generator) -> Iterator[Feed]:
    return map(_normalized, _crops(PHOTOS, 224, 0.5, rng))


def scenes(rng: np.random.Generator) -> Iterator[Feed]:
    """Yields a photograph with a smaller one pasted into it, so that objects have many sizes and scores."""
    crops = _crops(PHOTOS_OF_OBJECTS, 320, 0.7, rng)
    for scene, inset in zip(crops, crops, strict=True):
        side = int(rng.integers(90, 180))
        scene.paste(inset.resize((side, side)), tuple(map(int, rng.integers(320 - side, size=2))))
        yield _normalized(ImageOps.mirror(scene) if rng.random() < 0.5 else scene)


def text_lines(rng: np.random.Generator) -> Iterator[Feed]:
    for sentence in _sentences(rng):
        image = Image.new("RGB", (320, 48), tuple(rng.integers(170, 256, 3)))
        ImageDraw.Draw(image).text(
            (4, 4), sentence, tuple(rng.integers(0, 90, 3)), ImageFont.load_default(int(rng.integers(24, 34)))
        )
        yield {"x": (np.asarray(image, "float32") / 127.5 - 1).transpose(2, 0, 1)[None]}


def files(rng: np.random.Generator) -> Iterator[Feed]:
    """Yields the two ends of files in Python's library and the onnx package, taking the suffixes in turn."""
    by_suffix: dict[str, list[Path]] = {}
    stdlib = [path for path in Path(sysconfig.get_path("stdlib")).rglob("*") if "site-packages" not in path.parts]
    for path in sorted([*stdlib, *Path(onnx.__file__).parent.rglob("*")]):
        if path.is_file() and 2048 <= path.stat().st_size < 2**20:
            by_suffix.setdefault(path.suffix, []).append(path)
    for path in filter(
        None, itertools.chain(*itertools.zip_longest(*(list(rng.permutation(paths)) for paths in by_suffix.values())))
    ):
        content = path.read_bytes()
        yield {"bytes": np.frombuffer(content[:1024] + content[-1024:], "uint8").astype("int32")[None]}


INPUTS = {
    "minilm": partial(
        text, "sentence-transformers/all-MiniLM-L6-v2", ["input_ids", "attention_mask", "token_type_ids"]
    ),
    "resnet18": photos,
    "ocr_rec": text_lines,
    "magika": files,
    "smollm2": partial(prompts, "HuggingFaceTB/SmolLM2-135M-Instruct", 30, 3),
    "detr": scenes,
    "joined_head": photos,
    "sst2": partial(text, SST2, ["input_ids", "attention_mask"], texts=partial(_from_grammar, "review")),
    "ner": partial(text, NER, ["input_ids", "attention_mask"], texts=partial(_from_grammar, "news")),
}


@cache
def feeds(name: str) -> tuple[list[Feed], list[Feed]]:
    """Returns inputs to calibrate on, and others to judge on."""
    made = list(itertools.islice(INPUTS[name](np.random.default_rng(0)), 192))
    return made[::3], made[1::3] + made[2::3]


def save_samples(name: str, path: Path) -> Path:
    np.savez(
        path, **{f"{index}/{key}": array for index, feed in enumerate(feeds(name)[0]) for key, array in feed.items()}
    )
    return path

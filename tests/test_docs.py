"""Runs every code block of the README and the docs. `tests/support/doc_examples.py` says how to mark one."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from docs.generate import generated
from graphmill.demo import example_model
from tests.support.deployment import Deployment, environment
from tests.support.doc_examples import Reader, blocks_of
from tests.support.service_fixtures import require

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PROGRAMS = ("curl", "git", "jq", "rsync", "sqlite3")
TRAINING_STEP = """
node { name: "x" op: "Placeholder" }
node { name: "weights" op: "VariableV2" }
node { name: "step" op: "Add" input: "weights" input: "x" }
node { name: "weights/Assign" op: "Assign" input: "weights" input: "step" }
"""

pytestmark = pytest.mark.xdist_group("docs")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("docs")) as deployment:
        yield deployment.serve().url


@pytest.fixture
def reader(url, tmp_path, monkeypatch):
    """Stands in a folder that holds the files which the docs take for granted."""
    monkeypatch.chdir(tmp_path)
    model = example_model()
    Path("models").mkdir()
    for name in ("example.onnx", "vit.onnx", "models/a.onnx"):
        onnx.save(model, name)
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
        dim.dim_param = name
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", x=np.random.default_rng(0).normal(size=(8, 3, 32, 32)).astype("float32"))
    Path("op_summary.csv").write_text("Op Name,Task Duration(us)\nstem,12\nwide,30\n")
    Path("spec.json").write_text("{}")
    Path("train.pbtxt").write_text(TRAINING_STEP)
    nodes = [{"name": "images", "op": "Data"}, {"name": "labels", "op": "Data"}]
    nodes.append({"name": "loss", "op": "Sub", "inputs": ["images:0", "labels:0"]})
    Path("graph.json").write_text(json.dumps({"nodes": nodes, "outputs": ["loss:0"]}))
    Path(".curlrc").write_text('fail\nnoproxy = "*"\n')
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return Reader(url, environment(PATH=path, CURL_HOME=tmp_path, url=url))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, reader):
    blocks = blocks_of(page)
    for program in PROGRAMS:
        if any(program in block.text for block in blocks):
            require(shutil.which(program), program)
    reader.follow(blocks)


def test_the_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text("utf-8") != content]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], file


@pytest.mark.parametrize(
    "text",
    [
        "    false\n    true\n",
        "    curl localhost:8000/v1/jobs/none\n",
        "```python\nregister(1)\n```\n",
        '```json\n{"no_such_field": 1}\n```\n',
        "```yaml\na: 1\n```\n",
        "<!-- not run: the mark is for another block -->\n\nText.\n\n    false\n",
    ],
)
def test_a_wrong_or_unknown_block_fails(text, reader, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(Exception) as raised:
        reader.follow(blocks_of(tmp_path / "page.md"))
    assert "page.md" in raised.value.__notes__[-1]

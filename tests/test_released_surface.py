"""Programs that follow a release's user docs keep working. `released/` holds what the docs of each release show."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx

from tests.support.rewriting import parse
from tests.support.surface import breaks, documented, surface

RELEASED = Path(__file__).with_name("released")


def test_nothing_that_was_released_is_gone():
    current = surface()
    found = {path.stem: breaks(json.loads(path.read_text()), current) for path in RELEASED.glob("*.json")}
    assert found == {"0.1.0": [], "0.1.0+ffc4238": []}


def test_additions_pass_and_removals_fail():
    released = {"run": ["keyword spec", "requires spec"], "rules": ["fold"]}
    assert breaks(released, {"run": ["keyword spec", "keyword strict"], "rules": ["fold", "fuse"], "new": []}) == []
    assert breaks(released, {"run": ["requires spec", "requires target"]}) == [
        "rules is gone",
        "run lost keyword spec",
        "run now requires target",
    ]


def test_only_what_the_docs_show_is_pinned(tmp_path):
    (tmp_path / "README.md").write_text("A hidden parent. `run(spec)` runs `fold`.")
    found = {"graphmill.run": ["keyword spec", "keyword hidden"], "graphmill.parent": [], "rules": ["fold", "fuse"]}
    assert documented(found, tmp_path) == {"graphmill.run": ["keyword spec"], "rules": ["fold"]}


def test_the_plug_in_of_the_released_docs_works_unchanged(tmp_path):
    (tmp_path / "accelerator_rules.py").write_text((RELEASED / "plugin.py.txt").read_text())
    (installed := tmp_path / "my_package-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-package\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[graphmill.rules]\naccelerator = accelerator_rules\n")
    onnx.save(parse("g (float[N] x) => (float[N] y) { y = Mul(x, x) }"), tmp_path / "in.onnx")
    script = "import graphmill; graphmill.run('in.onnx', {}, 'out')"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["optimize"]["rules"] == {"square_by_pow": 1}
    assert (report["optimize"]["looping_rules"], report["verification"]["status"]) == ([], "passed")
    assert [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node] == ["Pow"]

"""A class name means one thing in the whole source, so that a search for it finds one definition."""

import re
from collections import defaultdict
from pathlib import Path

import graphmill


def test_no_class_name_is_used_twice():
    source, homes = Path(graphmill.__file__).parent, defaultdict(list)
    for path in sorted(source.rglob("*.py")):
        for name in re.findall(r"(?m)^ *class _?(\w+)[(:]", path.read_text("utf-8")):
            homes[name].append(path.relative_to(source).as_posix())
    assert homes["Node"] == ["engine/ir/node.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}

"""What the private uses do is tested in worker/test_fairness.py, worker/test_recovery.py and test_pgbouncer.py."""

import re
from importlib.metadata import version
from pathlib import Path

import graphmill


def test_one_module_uses_what_is_private_in_dbos():
    private = re.compile(r"\b(dbos|DBOS|client|queue)\._[a-z]")
    sources = {path.name: path.read_text("utf-8") for path in Path(graphmill.__file__).parent.glob("[sw]*/*.py")}
    sources = {name: text.replace("self._client", "client") for name, text in sources.items()}
    assert [name for name, text in sources.items() if private.search(text)] == ["dbos_internals.py"]


def test_dbos_is_the_release_against_which_that_module_was_written():
    assert version("dbos") == "3.9.0", "check each function of store/dbos_internals.py against the new release"

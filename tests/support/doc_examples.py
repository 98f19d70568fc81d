"""Finds the code blocks of a page of the docs, and runs them as a reader would: in order, in one folder.

A block without a language is for the shell. A JSON block is a job spec, and a TOML block declares a plug-in. Comments
before a block, which readers do not see, change that:

    <!-- not run: REASON -->
    <!-- save as: FILE -->      The block is a file. It is saved before the page's first block runs.
    <!-- before: CODE -->       Python for a Python block, otherwise shell.
    <!-- after: CODE -->
"""

import json
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from markdown_it import MarkdownIt

import graphmill

_NOTE = re.compile(r"<!-- (not run|save as|before|after): (.+?) -->", re.DOTALL)
_SERVERS = re.compile(r"(http://)?localhost:8000|https://mill\.example\.com")
_ADDRESS = re.compile(r"://|localhost|127\.0\.0\.1")


@dataclass
class Block:
    place: str
    language: str
    text: str
    notes: dict[str, str]


def blocks_of(page):
    blocks, notes = [], {}
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type in ("fence", "code_block"):
            blocks.append(Block(f"{page.name}:{token.map[0] + 1}", token.info or "sh", token.content, notes))
        notes = notes | dict(_NOTE.findall(token.content)) if token.type == "html_block" else {}
    return blocks


class Reader:
    """Runs blocks in the current folder. Variables last from one block to the next."""

    def __init__(self, url, env):
        self._url, self._env, self._globals, self._python = url, env, {"__name__": "example"}, []

    def follow(self, blocks):
        for block in blocks:
            if name := block.notes.get("save as"):
                assert any(name in other.text + other.notes.get("after", "") for other in blocks), f"{name} is not used"
                Path(name).write_text(block.text, "utf-8")
        for block in blocks:
            if "not run" not in block.notes:
                try:
                    self._run(block)
                except Exception as error:
                    error.add_note(f"in the block at {block.place}:\n{block.text}")
                    raise

    def _run(self, block):
        block = replace(
            block, text=self._redirect(block.text), notes={k: self._redirect(v) for k, v in block.notes.items()}
        )
        runners = {"sh": self._shell, "python": self._exec, "json": self._spec, "toml": self._plug_in}
        aside = self._exec if block.language == "python" else self._shell
        if "before" in block.notes:
            aside(block.notes["before"])
        if "save as" not in block.notes:
            assert block.language in runners, "this kind of block cannot be run, so it must be marked `not run`"
            runners[block.language](block.text)
        if "after" in block.notes:
            aside(block.notes["after"])

    def _redirect(self, text):
        """Points an example at the test's own server."""
        assert not _ADDRESS.search(_SERVERS.sub("", text)), "a block that names another server must be marked `not run`"
        return _SERVERS.sub(self._url, text)

    def _shell(self, text):
        done = subprocess.run(
            ["bash", "-aeuo", "pipefail", "-c", f"{text}\nenv -0 > .variables"],
            env=self._env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        self._env = dict(entry.split("=", 1) for entry in Path(".variables").read_text().split("\0") if entry)

    def _exec(self, text):
        self._python.append(text)
        exec(text, self._globals)

    def _spec(self, text):
        graphmill.run("model.onnx", json.loads(text), "from_spec")

    def _plug_in(self, text):
        """Installs the page's rules under these entry points, and checks that the command then lists them."""
        ((group, entries),) = tomllib.loads(text)["project"]["entry-points"].items()
        ((name, module),) = entries.items()
        rules = [source for source in self._python if "@rule" in source]
        path, record = Path(*module.split(".")).with_suffix(".py"), Path("plug_in-1.dist-info")
        path.parent.mkdir()
        path.write_text("\n".join(rules))
        record.mkdir()
        (record / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}\n")
        listed = subprocess.check_output([sys.executable, "-m", "graphmill", "passes"], env=self._env, text=True)
        names = re.findall(r"^def (\w+)", "\n".join(rules), re.MULTILINE)
        assert names and all(name in listed for name in names)

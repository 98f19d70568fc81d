"""Runs every benchmark, or those named, each in a process of its own.

python -m benchmarks [NAME...]
"""

import argparse
import ast
import subprocess
import sys
from pathlib import Path


def benchmark_names() -> list[str]:
    """The modules with a `main`. They are read, not imported, since one may need what is not installed."""
    sources = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [path.stem for path in sources if any(_is_main(node) for node in ast.parse(path.read_text("utf-8")).body)]


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "main"


def main() -> None:
    present = benchmark_names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Runs every benchmark, or those named.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(present))
    names = parser.parse_args().names or present
    if unknown := [name for name in names if name not in present]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(present)}")
    failed = []
    for name in names:
        print(f"## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=Path(__file__).parents[1]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

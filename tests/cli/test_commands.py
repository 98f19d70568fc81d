import json
import subprocess
import sys

import onnx
import pytest

import graphmill as package
from graphmill.cli.terminal import print_summary
from graphmill.demo import example_model
from tests.support.backends import free_ports
from tests.support.deployment import environment, graphmill, tiny_model
from tests.support.service_fixtures import sqlite_only


def test_run_optimizes_the_example_and_prints_a_table(tmp_path):
    assert graphmill("example", "-o", "example.onnx", cwd=tmp_path).returncode == 0
    run = graphmill("run", "example.onnx", "-o", "out", "--input-shape", "x:2,3,32,32", cwd=tmp_path)
    report = json.loads((tmp_path / "out/report.json").read_text())["optimize"]
    lines = [line.split() for line in run.stdout.splitlines()]
    assert lines[0] == ["Verification", "passed"]
    assert lines[2][:3] == ["Nodes", str(report["nodes_before"]), str(report["nodes_after"])]
    assert ["BatchNormalization", "2", "0", "-100.0%"] in lines
    assert onnx.load(tmp_path / "out/model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_run_tells_a_faulty_graph_from_a_faulty_spec(tmp_path):
    (model := tmp_path / "m.onnx").touch()
    for flags, status, cause in (([], 1, "empty"), (["--set", "nope=1"], 2, "spec.nope: unknown key")):
        run = graphmill("run", model, "-o", tmp_path / "out", *flags)
        assert (run.returncode, cause in run.stderr, "Traceback" in run.stderr) == (status, True, False)


def test_names_in_a_report_are_neither_markup_nor_terminal_codes(capsys):
    name = "[/bold]:smile:\x1b[2J"
    stats = {"ops": {name: 1}, "parameters": 0, "bytes": 0, "flops": 0, "unsized_nodes": 0}
    optimize = {"nodes_before": 1, "nodes_after": 0, "rules": {name: 1}, "before": stats, "after": stats | {"ops": {}}}
    print_summary(
        package.Report(format="onnx", optimize=optimize, verification={"status": "skipped", "reason": name}), None
    )
    assert capsys.readouterr().out.count(r"[/bold]:smile:\x1b[2J") == 3


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("graphmill, graphmill.cli", {"pydantic", "numpy", "onnx", "httpx", "fastapi", "sqlalchemy"}),
        (
            "graphmill.cli, graphmill.local, graphmill.in_memory, graphmill.parts",
            {"httpx", "fastapi", "sqlalchemy", "dbos", "onnxruntime"},
        ),
        (
            "graphmill.local, graphmill.engine.stages.verify",
            {f"graphmill.engine.{name}" for name in ("plan", "compress", "accuracy")},
        ),
        ("graphmill.api.server, graphmill.worker.slots, graphmill.client", {"numpy", "onnx"}),
    ],
)
def test_imports_stay_light(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    assert unwanted & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == set()


def test_a_plain_job_imports_no_rules_that_cannot_fire(tmp_path):
    (tmp_path / "m.onnx").write_bytes(tiny_model())
    code = "import sys, graphmill; graphmill.run('m.onnx', {'verify': False}, 'out'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()
    rules = {name.removeprefix("graphmill.engine.rules.") for name in loaded}
    assert rules & {"simplify.folding", "lower.arithmetic", "stateful.bypass", "tune.winograd"} == {"simplify.folding"}


def test_the_library_runs_a_job_from_a_dict_or_a_spec(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(tiny_model())
    assert package.run(str(model), {}, str(tmp_path / "a")).verification.status == "passed"
    assert package.run(model, package.JobSpec(verify=False), tmp_path / "b").verification.status == "skipped"
    with pytest.raises(package.GraphmillError, match="unknown key"):
        package.run(model, {"nope": 1}, tmp_path / "c")


@sqlite_only
def test_submit_takes_many_models_and_reports_each(api, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "m.onnx").write_bytes(tiny_model())
    onnx.save(example_model(), tmp_path / "other/m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "bad.onnx").touch()
    env = environment(url=api.base_url, token=api.token)

    run = graphmill("submit", "m.onnx", "other/m.onnx", "bad.onnx", "--json", "--label=ci", env=env, cwd=tmp_path)
    lines = {line["model"]: line for line in map(json.loads, run.stdout.splitlines())}
    assert run.returncode == 1
    assert {model: (line["status"], line["out_dir"]) for model, line in lines.items()} == {
        "m.onnx": ("succeeded", "out/m"),
        "other/m.onnx": ("succeeded", "out/m-2"),
        "bad.onnx": ("failed", None),
    }
    assert "empty" in lines["bad.onnx"]["error"]["message"]
    assert onnx.load(tmp_path / "out/m-2/model.onnx").graph.name == "example"

    again = graphmill("submit", "m.onnx", "-o", "one", env=env, cwd=tmp_path)
    assert (again.returncode, "succeeded, cached\nVerification passed" in again.stdout) == (0, True)
    assert sorted(path.name for path in (tmp_path / "one").iterdir()) == ["model.onnx", "report.json", "rewrites.json"]


@sqlite_only
def test_submit_tells_a_refusal_from_an_absent_server(api, tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(tiny_model())
    assert graphmill("submit", model, "--url", api.base_url).returncode == 4
    assert graphmill("submit", model, "--url", f"127.0.0.1:{free_ports(1)[0]}", "--retry-s", 0).returncode == 3

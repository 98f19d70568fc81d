"""schemathesis against our own OpenAPI document."""

import subprocess
import sys

import pytest

from tests.support.deployment import environment

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


# The coverage phase is thousands of requests, so it runs on the database that refuses more.
@pytest.mark.parametrize(
    ("farm", "phases", "examples"),
    [
        ("sqlite", "fuzzing", 3),
        pytest.param("sqlite", "examples,fuzzing", 15, marks=pytest.mark.slow),
        pytest.param("postgresql+s3", "examples,coverage", 15, marks=pytest.mark.slow),
    ],
    indirect=["farm"],
)
def test_no_request_gives_a_500_or_an_undeclared_response(api, phases, examples, tmp_path):
    job = api.run()
    # Real ids take the requests past the first 404. Waits are kept short.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [parameters]
        "query.wait" = 0
        [[operations]]
        include-method = "GET"
        parameters = {{ "path.job_id" = "{job["id"]}", "path.graph_id" = "{job["graph_id"]}", "query.wait" = 0 }}
    """)
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json", "--checks", CHECKS),
        *("--header", f"Authorization: Bearer {api.token}", "--seed=1", f"--max-examples={examples}", "--no-color"),
        *(f"--phases={phases}", "--generation-database=none", "--suppress-health-check=all"),
    ]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

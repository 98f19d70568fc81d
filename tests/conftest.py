import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests may import ONNX Runtime before graphmill does
pytest.register_assert_rewrite("tests.support")

pytest_plugins = ["tests.support.service_fixtures", "tests.support.older_libraries"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, tests that share something costly go to one process, which sets it up once."""
    for item in items:
        shared = [name for name in ("farm", "browser") if name in item.fixturenames]
        if shared or "node_suite" in item.name:
            item.add_marker(pytest.mark.xdist_group(shared[0] if shared else "node_suite"))

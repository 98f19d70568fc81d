import json

import pytest

from graphmill.engine.cost.profile_reader import read_profile
from graphmill.engine.errors import InvalidProfileError
from tests.support.planning import plan, task

EXPECTED = {"conv": 1250.5, "relu": 3.0}


def written(folder, content):
    path = folder / "profile"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def kernel(name, micros):
    return {"cat": "Node", "name": f"{name}_kernel_time", "dur": micros}


@pytest.mark.parametrize(
    "content",
    [
        "name,duration_us\nconv,1250.5\nrelu,3\n",
        "\ufeffNAME , Duration_US\r\n\r\n conv , 1250.5\r\n,\r\nrelu,3",
        "name,duration_us\rconv,1250.5\rrelu,3\r",
        "[Run 7] name of run,,\n\nduration_us\tname\n1250.5\tconv\t\n3\trelu\n",
        "sep=;\nname;duration_us\nconv;1.250,5\nrelu;3\n",
        "name;duration_us\nconv;1250,500\nrelu;3,000\n",
        '"name","duration_us"\n"conv","1,250.5"\n"relu","3"\n',
        "name|Duration (µs)\nconv|1.2505e3\nrelu|3\n",
        "name   duration_ms\nconv   1.2505\nrelu   0.003\n",
        "name,duration_us\nconv,1250.5\nname,duration_us\nrelu,1\nrelu,3\nrelu,900\nEnd of report\n",
        'Model Name,Op Name,Shapes,Task Duration(us)\nm,conv,"""2,3""",1250.5\t\nm,relu,N/A,3\nm,relu,N/A,N/A\n',
        "Name,Type,Start Time(us),Duration(us)\nconv,Conv2D,17364.2\t,1250.5\nrelu,Relu,17365.1\t,3\n",
        json.dumps([{"name": "model_run", "dur": 9}, kernel("conv", 1250.5), kernel("relu", 2), kernel("relu", 4)]),
        json.dumps({"traceEvents": [kernel("conv", 1250.5), kernel("relu", 3)]}),
    ],
)
def test_ordinary_forms_read_alike(tmp_path, content):
    assert read_profile(written(tmp_path, content)) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        "name,duration_us\nconv,1250.000\nrelu,12.000\n",
        "name;duration_us\nconv;1250\nrelu;12.000\n",
        'name,duration_us\nconv,"1,250"\nrelu,12.000\n',
        "name\tduration_us\nconv\0\t1,250\nrelu\t12.000\n",
        '[{"name": "conv_kernel_time", "dur": 1250.000}, {"name": "relu_kernel_time", "dur": "12.000"}]',
    ],
)
def test_a_whole_number_may_have_three_decimals(tmp_path, content):
    assert read_profile(written(tmp_path, content)) == {"conv": 1250, "relu": 12}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("name,duration\nconv,1\n", "with its unit.*'name,duration'"),
        ("name,duration_us\n", "no durations"),
        ("name,duration_us,duration_us\nconv,1,2\n", "twice"),
        ("title\nname,duration_us\nconv,1\nrelu,fast\n", "line 4: 'fast'"),
        ("name,duration_us\nconv,-1\n", "line 2: '-1'"),
        ("name,duration_us\nconv,inf\n", "line 2: 'inf'"),
        ("name,duration_us\nconv,1,5\n", "line 2 has more cells"),
        ('name,duration_us\nconv,"1,234"\n', "decimals or thousands"),
        ("name;duration_us\nconv;1,5\nrelu;2.5\n", "line 3"),
        ('name,duration_us\n"conv,1\nrelu,2\n', "line 2: a quote"),
        ("name,duration_us\nconv,1\n".encode("utf-16"), "not UTF-8"),
        ('[{"name": "conv_kernel_time", "dur": 1},', "cut short"),
        (json.dumps([kernel("conv", "slow")]), "'conv_kernel_time'.*'slow'"),
        ("[]", "no durations"),
    ],
)
def test_a_bad_profile_names_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidProfileError, match=message):
        read_profile(written(tmp_path, content))


def test_a_missing_profile_is_named(tmp_path):
    with pytest.raises(InvalidProfileError, match=r"cannot read gone\.csv"):
        read_profile(tmp_path / "gone.csv")


def durations(report):
    return {row.node: row.end_us - row.start_us for row in report.streams.assignments}


def test_a_profile_goes_before_marks_and_marks_before_estimates(tmp_path):
    nodes = [task("a", cost=1), task("b", cost=2), task("c", size=500, cost=None)]
    device = {"launch_us": 1, "bandwidth": 1e8}
    profile = written(tmp_path, "name,duration_us\na,40\ntrans_Cast_5,7\n")
    report = plan(tmp_path, nodes, profile, streams={"device": device})
    assert durations(report) == pytest.approx({"a": 40, "b": 2, "c": 6})
    assert report.streams.costs.sources == {"cost_us": 1, "profile": 1, "roofline": 1}
    assert report.streams.costs.profile.model_dump() == {"matched_nodes": 1, "share": 1 / 3, "unused_names": 1}


def test_a_fused_op_shares_its_time_and_letter_case_is_forgiven(tmp_path):
    nodes = [task(name) for name in ("net/conv1", "net/conv", "net/relu", "mul", "add", "Pool", "x", "X")]
    profile = written(tmp_path, "name,duration_us\nnet/conv1net/relu,10\nmul_add,6\nPOOL,4\nx,9\nnet/conv_grad,8\n")
    assert durations(plan(tmp_path, nodes, profile, streams={})) == {
        **{"net/conv1": 5, "net/relu": 5, "net/conv": 1, "mul": 3, "add": 3, "Pool": 4, "x": 9, "X": 1}
    }


def test_a_profile_that_matches_nothing_shows_names_from_both_sides(tmp_path):
    with pytest.raises(InvalidProfileError, match=r"matches no node.*'Conv2D1'.*'first', 'second'"):
        plan(tmp_path, [task("first"), task("second")], written(tmp_path, "name,duration_us\nConv2D1,3\n"), streams={})

import subprocess
import sys

import pytest
from onnx import defs

from graphmill.engine.ir import Node
from graphmill.engine.ops import STATEFUL, Effect, Trait, has_trait, op_info, ops_with, sorted_ops_with
from graphmill.engine.ops.entries import by_op, entry
from graphmill.engine.ops.table import OP_TABLE, REVIEWED_OPSETS


@pytest.mark.parametrize("domain", ["", "ai.onnx.ml"])
def test_the_table_lists_exactly_the_ops_of_the_standard(domain):
    schemas = [schema for schema in defs.get_all_schemas_with_history() if schema.domain == domain]
    assert set(OP_TABLE[domain]) == {
        schema.name for schema in schemas if schema.since_version <= REVIEWED_OPSETS[domain]
    }


def test_onnx_runtime_defines_every_listed_contrib_op():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    defined = {schema.name for schema in get_all_operator_schema() if schema.domain == "com.microsoft"}
    assert set(OP_TABLE["com.microsoft"]) <= defined


def test_ops_of_the_same_name_differ_by_domain():
    assert has_trait(Node("n", "Add"), Trait.COMMUTATIVE)
    assert not has_trait(Node("n", "Add", domain="tensorflow"), Trait.COMMUTATIVE)
    assert "Max" in ops_with(Trait.BROADCASTING) & ops_with(Trait.REDUCTION, domain=STATEFUL)


@pytest.mark.parametrize(("op", "domain"), [("Mystery", ""), ("Add", "vendor"), ("Mystery", "ge")])
def test_an_unlisted_op_has_no_traits_and_an_unknown_effect(op, domain):
    assert (op_info(op, domain).traits, op_info(op, domain).effect) == (frozenset(), Effect.UNKNOWN)


def test_several_traits_select_the_ops_that_have_any_of_them():
    assert sorted_ops_with(Trait.VIEW, Trait.IDENTITY) == ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def test_an_op_cannot_be_listed_twice():
    with pytest.raises(ValueError, match="lists Relu twice"):
        by_op({"Abs Relu": entry(), "Relu": entry()})


def test_importing_the_table_loads_neither_onnx_nor_its_runtime():
    script = "import sys, graphmill.engine.ops.effects; print({'onnx', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

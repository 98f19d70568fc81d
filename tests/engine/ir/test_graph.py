import random

import pytest

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ir.copying import copy_graph
from graphmill.engine.ir.graph import Journal
from graphmill.engine.ir.sorting import stable
from tests.support.validating import validate


def add(graph, name, *inputs, after=(), outputs=1, subgraphs=None):
    values = [Value(f"{name}:{port}") for port in range(outputs)]
    sources = [source.output if isinstance(source, Node) else source for source in inputs]
    node = graph.add(Node(name, "Task", sources, values, {"tags": [name]}, "graph", subgraphs))
    for predecessor in after:
        graph.add_control(predecessor, node)
    return node


def random_graph(rng, size=9):
    graph, nodes = Graph(), []
    for index in range(size):
        inputs, after = (rng.sample(nodes, min(len(nodes), rng.randint(low, 2))) for low in (1, 0))
        nodes.append(add(graph, f"n{index}", *inputs, after=after))
    graph.set_outputs([nodes[-1].output])
    return graph


def orderings(graph):
    ancestors = {}
    for node in stable(graph):
        ancestors[node] = {
            name for predecessor in node.predecessors() for name in (predecessor.name, *ancestors[predecessor])
        }
    return {(name, node.name) for node, names in ancestors.items() for name in names}


def picture(graph):
    return [
        (
            node.name,
            [value.name for value in node.inputs],
            sorted(predecessor.name for predecessor in node.control_predecessors),
        )
        for node in (*graph.all_nodes(), graph.sink)
    ]


def capturing(graph, name, source):
    body = Graph("body")
    body.set_outputs([add(body, f"{name}/inner", source).output])
    return add(graph, name, subgraphs={"body": body})


def test_values_know_each_use_by_port():
    graph = Graph()
    a = add(graph, "a")
    b = add(graph, "b", a, a)
    assert list(a.output.uses) == [(b, 0), (b, 1)]
    assert a.output.sole_reader is None
    assert graph.node("b") is b


def test_outputs_and_captures_are_uses_but_not_sole_readers():
    graph = Graph()
    a, b = add(graph, "a"), add(graph, "b")
    owner = capturing(graph, "owner", a)
    graph.set_outputs([b.output])
    assert (len(a.output.uses), a.output.sole_reader, b.output.sole_reader) == (1, None, None)
    assert owner.predecessors() == [a]
    assert a.successors() == [owner]
    assert owner.subgraphs["body"].outer is graph


def test_replace_forwards_each_output_to_its_input():
    graph = Graph()
    a, b = add(graph, "a"), add(graph, "b")
    swap = add(graph, "swap", a, b, outputs=2)
    reader = add(graph, "reader", *swap.outputs)
    graph.replace(swap, {0: b.output, 1: a.output})
    assert reader.inputs == [b.output, a.output]
    assert not reader.control_predecessors
    validate(graph)


def test_replace_refuses_to_leave_a_reader_dangling():
    graph = Graph()
    a = add(graph, "a")
    add(graph, "b", a)
    with pytest.raises(ValueError, match="still read"):
        graph.replace(a, {})


@pytest.mark.parametrize("seed", range(40))
def test_replace_keeps_exactly_the_existing_orderings(seed):
    rng = random.Random(seed)
    graph = random_graph(rng)
    victim = rng.choice(graph.nodes[1:])
    expected = {pair for pair in orderings(graph) if victim.name not in pair}
    graph.replace(victim, {0: victim.inputs[0]})
    validate(graph)
    assert orderings(graph) == expected


def test_an_ordering_into_a_subgraph_moves_to_its_parent_node():
    graph = Graph()
    a, gate = add(graph, "a"), add(graph, "gate")
    alias = add(graph, "alias", a, after=[gate])
    owner = capturing(graph, "owner", alias)
    graph.replace(alias, {0: a.output})
    assert set(owner.predecessors()) == {a, gate}


@pytest.mark.parametrize("seed", range(20))
def test_the_journal_undoes_any_edits(seed):
    rng = random.Random(seed)
    graph = random_graph(rng)
    owner = capturing(graph, "owner", graph.nodes[2])
    before, graph.journal = picture(graph), Journal()
    graph.replace(owner, {})
    for victim in rng.sample(graph.nodes[1:], 3):
        graph.replace(victim, {0: graph.add(Node(f"new {victim.name}", "Task", victim.inputs, [Value()])).output})
    graph.rename(graph.nodes[0], "renamed")
    graph.journal.undo()
    validate(graph)
    assert picture(graph) == before


def test_a_copy_is_independent():
    graph = random_graph(random.Random(0))
    capturing(graph, "owner", graph.nodes[3])
    before, copy = picture(graph), copy_graph(graph)
    assert picture(copy) == before
    assert copy.node("owner").captures() == [copy.node("n3").output]
    copy.replace(copy.node("n3"), {0: copy.node("n3").inputs[0]})
    validate(copy)
    validate(graph)
    assert picture(graph) == before


def test_the_validator_shows_a_cycle():
    graph = Graph()
    a = add(graph, "a")
    graph.add_control(add(graph, "c", add(graph, "b", a)), a)
    with pytest.raises(InvalidGraphError, match="'b' -> 'c' -> 'a' -> 'b'"):
        validate(graph)


def test_the_validator_names_a_value_that_is_out_of_scope():
    graph = Graph()
    owner = capturing(graph, "owner", add(graph, "a"))
    add(graph, "outside", owner.subgraphs["body"].outputs[0])
    with pytest.raises(InvalidGraphError, match="node 'outside': input 0 reads 'owner/inner:0'"):
        validate(graph)


def test_subgraphs_are_listed_in_stored_order_through_edits():
    graph = Graph()
    source = add(graph, "source")
    first, second, third = (capturing(graph, name, source) for name in ("first", "second", "third"))
    graph.reorder([source, third, first, second])
    graph.journal = Journal()
    graph.erase(first)
    assert [nested.parent for nested in graph.graphs()] == [None, third, second]
    graph.journal.undo()
    assert [nested.parent for nested in graph.graphs()] == [None, third, first, second]

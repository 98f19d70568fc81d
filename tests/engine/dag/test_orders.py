import subprocess
import sys
from random import Random

import pytest

from graphmill.engine.dag.orders import CycleError, post_order


def recursive_post_order(edges, starts):
    seen, finished = set(), []

    def visit(node):
        if node not in seen:
            seen.add(node)
            for neighbour in edges[node]:
                visit(neighbour)
            finished.append(node)

    for start in starts:
        visit(start)
    return finished


@pytest.mark.parametrize("seed", range(20))
def test_post_order_is_that_of_a_recursive_search(seed):
    random = Random(seed)
    starts = random.sample(range(12), 5)
    acyclic = [random.sample(range(node), min(node, 2)) for node in range(12)]
    assert post_order(acyclic.__getitem__, starts) == recursive_post_order(acyclic, starts)
    cyclic = [random.sample(range(12), 2) for _ in range(12)]
    assert post_order(cyclic.__getitem__, starts, allow_cycles=True) == recursive_post_order(cyclic, starts)
    with pytest.raises(CycleError) as caught:
        post_order(cyclic.__getitem__, starts)
    cycle = caught.value.nodes
    assert all(cycle[place - 1] in cyclic[node] for place, node in enumerate(cycle))


def test_the_dag_algorithms_load_no_model_library():
    code = (
        "import sys; from graphmill.engine.dag import frozen, matching, orders, reachability;"
        "sys.exit(any(name in sys.modules for name in ('onnx', 'onnxruntime', 'numpy', 'graphmill.engine.ir')))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

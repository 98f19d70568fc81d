"""The pieces of a serialized model reach the file whole and in order."""

import numpy as np
import pytest

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.onnx.pieces import join_pieces, write_pieces
from graphmill.engine.ir.tensor import CHUNK_BYTES, FileSpan


@pytest.mark.parametrize("length", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 5])
def test_pieces_of_every_kind_cross_block_boundaries(tmp_path, length):
    rng = np.random.default_rng(0)
    first, second, loose = (rng.bytes(length + 3) for _ in range(3))
    (tmp_path / "a").write_bytes(first)
    (tmp_path / "b").write_bytes(second)
    transposed = rng.random((3, length // 4), np.float32).T
    a, b = FileSpan(tmp_path / "a", 3, length), FileSpan(tmp_path / "b", 1, length)
    pieces = [a, loose, b, b"", transposed, a, a, np.array(True)]
    expected = first[3:] + loose + second[1:-2] + transposed.tobytes() + 2 * first[3:] + b"\x01"
    write_pieces(pieces, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == join_pieces(pieces) == expected


def test_a_source_that_became_shorter_is_an_error(tmp_path):
    (tmp_path / "a").write_bytes(bytes(10))
    with pytest.raises(InvalidGraphError, match="cut short"):
        write_pieces([FileSpan(tmp_path / "a", 4, 10)], tmp_path / "out")

import random

import pytest

from graphmill.engine.formats.wire import FileBytes, TruncatedError


def test_a_file_gives_what_its_bytes_give(tmp_path):
    choose = random.Random(0)
    (path := tmp_path / "file").write_bytes(content := choose.randbytes(40_000))
    with path.open("rb") as file:
        data = FileBytes(file)
        for _ in range(2000):
            start, length = choose.randrange(len(content)), choose.choice([0, 1, 10, 9000, 50_000])
            assert data[start] == content[start]
            assert data[start : start + length] == content[start : start + length]


def test_a_file_that_shrinks_while_it_is_read_is_an_error(tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(100))
    with path.open("rb") as file:
        data = FileBytes(file)
        path.write_bytes(bytes(10))
        with pytest.raises(TruncatedError, match="cut short"):
            data[50]

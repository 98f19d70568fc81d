import pytest

from graphmill import GraphmillError
from graphmill.engine.workload.texts import read_texts

ROWS = [("Good, and cheap", "pos"), ('So "bad"', "neg")]
TABLE = 'text,label\n"Good, and cheap",pos\n"So ""bad""",neg\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="upload"):
        (path := tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(text.text, text.label) for text in read_texts(path, name)]

    return read


@pytest.mark.parametrize("name", ["upload", "a.csv"])
@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Reviews of May\n\n" + TABLE + ",\n" + "text,label\n",
        TABLE + "Total,2\n\nGrand total:,\n",
        'id,label,text\n1,pos,"Good, and cheap"\nSubtotal,,1\n2,neg,"So ""bad"""\nTotal,,2\n',
        f"```csv\n{TABLE}```\n",
        ' Label ; Text ;id\npos;Good, and cheap;1\nneg;"So ""bad""";2',
        'text\tlabel\nGood, and cheap\tpos\nSo "bad"\tneg\n',
        '{"text": "Good, and cheap", "label": "pos"}\n\n{"label": "neg", "text": "So \\"bad\\"", "id": 2}',
        '[\n {"text": "Good, and cheap",\n  "label": "pos"},\n {"text": "So \\"bad\\"", "label": "neg"}]',
    ],
)
def test_tables_and_json_are_read_however_they_were_saved(read, content, name):
    assert read(content, name) == ROWS


def test_a_text_with_a_class_is_kept_though_it_reads_like_a_summary(read):
    assert read("text,label\nAverage.,0\nbad,0\nTotal junk,7\nmean,rude", "a.csv") == [
        ("Average.", "0"),
        ("bad", "0"),
        ("Total junk", "7"),
        ("mean", "rude"),
    ]


def test_plain_lines_keep_their_commas_quotes_and_separators(read):
    lines = ["Images, text, and audio", '"Yes," she said', "a\u2028b", "text", "{not json}"]
    assert read("\r\n \n".join(lines), "a.txt") == [(line, None) for line in lines]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("sentence,label\nfine,1\n", "upload", "needs a header with a column `text`, but its columns are"),
        ("fine,1\n", "a.csv", "needs a header with a column `text`"),
        ("text,label\nfine,1\nGood, and cheap,1\n", "a.csv", "line 3 has more fields"),
        ('text,label\n"open,1\nnext,0\n', "a.csv", "the row at line 2 is not valid CSV"),
        ("text,label\nfine,1\nbad,0\nTotal,1\n", "a.csv", "line 4 may be a row of totals"),
        ("text,words\nfine,1\nSUM,1\n", "a.csv", "line 3 may be a row of totals"),
        ("text,text\na,b\n", "a.csv", "two columns are named `text`"),
        ('{"text": "a"}\n{"prompt": "b"}\n', "a.jsonl", "line 2 of a.jsonl needs a string `text`"),
        ('{"text": "a"}\n{"text": "b"\n', "a.jsonl", "line 3"),
        ("caf\xe9".encode("latin-1"), "a.txt", "byte 3 of a.txt is not UTF-8"),
        ("hello".encode("utf-16-le"), "a.txt", "not UTF-8 text"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, content, name, message):
    with pytest.raises(GraphmillError, match=message):
        read(content, name)

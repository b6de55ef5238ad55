"""The CSV reader takes files as people save them, and names the line that it cannot take."""

import pytest

from nativert_planner import Buffer, Table, TableError, pack, read_csv, write_csv

HEADER = b"id,lower,upper,size\n"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "in.csv").write_bytes(data)
        return read_csv(tmp_path / "in.csv")

    return read


@pytest.mark.parametrize(
    "data",
    [
        HEADER + b"a,0,2,1048576",
        b"\xef\xbb\xbfID,Lower,Upper,Size\r\na,0,2,1048576\r\n,,,\r\n",
        b"sep=;\nid;lower;upper;size;\na;0;2,0;1.048.576;\n",
        b"Buffers, v2\r\rsize\tnote\tid\tupper\tlower\r1 048 576\tcaf\xe9\ta\t2\t0\r",
        b'id, lower, upper, size, alignment\n"a", 0.0, 2, "1,048,576.00",\n',
        HEADER + b"a,0,2,1.048576E+06\n",
    ],
)
def test_spreadsheet_files_read_like_clean_ones(read, data):
    assert read(data) == Table(("a",), (Buffer(0, 2, 1048576),))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "there must be a header"),
        (b"id,lower,size\n", "found no upper"),
        (b"id,lower,upper,size,size\n", "line 1: there are two columns named 'size'"),
        (HEADER + b"a,0,2,8\n\nb,0,2,big\n", "line 4: size must be a whole number; got 'big'"),
        (HEADER + b"a,0,2\n", "line 2: size must be a whole number; got ''"),
        (HEADER + b"a,0,2,1.5\n", "line 2: size must be a whole number"),
        (HEADER + b"a,0,2,1.000\n", "line 2: size '1.000' could be a decimal or thousands"),
        (HEADER + b"a,0,2,1.05E+06\n", "line 2: size .* may have been rounded"),
        (HEADER + b"a,0,2,1,024\n", "line 2: the header has 4 columns; this row has 5"),
        (b"id,lower,upper,size,\na,0,2,1,024,\n", "line 2: the header has 4 columns"),
        (HEADER + b"a,0,2,8\nb,1,3,4\nTotal,1,5,12\n", "line 4: 'Total' adds up the rows"),
        (HEADER + b"a,2,2,8\n", "line 2: upper must be above lower"),
        (HEADER + b"a,0,2,-8\n", "line 2: size must be 0 or more"),
        (HEADER + b"a,0,2,8\na,0,2,8\n", "line 3: ids must differ; 'a' is also on line 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, data, message):
    with pytest.raises(TableError, match=rf"in\.csv: .*{message}"):
        read(data)


def test_ids_stay_text_and_come_back_unchanged(tmp_path):
    table = Table(("007", "-1", "=A1", "'=A1", 'a,"b"', "größe"), (Buffer(0, 1, 3, 4),) * 6)
    write_csv(tmp_path / "out.csv", table, pack(table.buffers, "bump"))
    assert read_csv(tmp_path / "out.csv") == table
    lines = (tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()
    assert lines[1:4] == ["007,0,1,3,4,0", "-1,0,1,3,4,4", "'=A1,0,1,3,4,8"]

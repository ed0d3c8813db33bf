import errno
import os
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tsformer_core.errors import InputError
from tsformer_core.io.outputs import validate_outputs, write_atomically
from tsformer_core.io.tables import validate_table_format, write_table


def test_failed_write_names_the_file_and_keeps_its_previous_content():
    Path("out").write_text("previous")
    with pytest.raises(OSError, match=r"^cannot write out: No space"), write_atomically("out") as temporary_path:
        temporary_path.write_text("half")
        raise OSError(errno.ENOSPC, "disk full", str(temporary_path))
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out", "previous")]


@pytest.mark.parametrize(
    ("outputs", "source", "cause"),
    [
        (["link"], "in", "also an input"),
        (["in"], "~/in", "also an input"),
        (["in"], "-", "also an input"),
        (["a", "./a"], "in", "another output"),
        (["no/a"], "in", "cannot write no/a"),
        (["."], "in", "directory"),
    ],
)
def test_outputs_are_checked_against_inputs_under_any_name(monkeypatch, outputs, source, cause):
    Path("in").touch()
    Path("link").symlink_to("in")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    with Path("in").open() as file, pytest.raises(InputError, match=cause):
        monkeypatch.setattr("sys.stdin", file)
        validate_outputs(*outputs, inputs=[source])


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write to a read-only file")
def test_read_only_output_is_rejected_before_any_work():
    Path("out.csv").touch(0o444)
    with pytest.raises(InputError, match=r"cannot write out\.csv: Permission denied"):
        validate_outputs("out.csv")


def test_denied_directory_is_tried_once(monkeypatch):
    attempts = []

    def deny(path, *_):
        attempts.append(path)
        raise PermissionError(errno.EACCES, "denied")

    monkeypatch.setattr(os, "mkdir", deny)
    with pytest.raises(InputError, match=r"cannot write out\.csv"):
        validate_outputs("out.csv")
    assert len(attempts) == 1


@pytest.mark.parametrize("name", ["o.xlsb", "o.pq", "o.parquet.gz", "o.json"])
def test_unknown_suffix_is_rejected(name):
    with pytest.raises(InputError, match=f"cannot write {name}"):
        validate_table_format(name)


def test_compressed_tsv_has_tabs():
    write_table(pd.DataFrame({"a": [1], "b": [2]}), "out.tsv.gz")
    assert pd.read_csv("out.tsv.gz", sep="\t").to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("dtype", ["str", "category", object, "string[pyarrow]"])
def test_formulas_are_escaped_in_csv(dtype):
    cells = pd.Series(["=1+1", "@a", "+a", "-a", "\tb", " =c", "-5", "a=b"], dtype=dtype)
    write_table(pd.DataFrame({"=head": cells, "n": -1.5}), "out.csv")
    table = pd.read_csv("out.csv", dtype=str)
    assert table["'=head"].tolist() == ["'=1+1", "'@a", "'+a", "'-a", "'\tb", "' =c", "-5", "a=b"]
    assert set(table["n"]) == {"-1.5"}


def test_workbook_has_typed_cells_and_no_formulas():
    times = pd.date_range("2021-03-01 09:00", periods=2, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"=id": ["=1+1", "007"], "key": [10**17 + 1, 2], "time": times, "y": [1.5, np.nan]})
    write_table(frame, "out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.rows)
    assert [[cell.value for cell in row] for row in rows] == [
        ["=id", "key", "time", "y"],
        ["=1+1", "100000000000000001", datetime(2021, 3, 1, 9), 1.5],
        ["007", "2", datetime(2021, 3, 1, 10), None],
    ]
    assert [cell.data_type for cell in (rows[0][0], *rows[1])] == ["s", "s", "s", "d", "n"]
    with pytest.raises(InputError, match="a worksheet holds 1,048,575"):
        validate_table_format("out.xlsx", 2**20)


def test_a_write_removes_only_stale_temporary_directories():
    for name in (".writing-0123456789ab", ".writing-ba9876543210", ".writing-notes"):
        Path(name).mkdir()
    for name in (".writing-0123456789ab", ".writing-notes"):
        os.utime(name, (0, 0))
    with write_atomically("result.csv") as temporary_path:
        temporary_path.write_text("1")
    assert sorted(path.name for path in Path().iterdir()) == [".writing-ba9876543210", ".writing-notes", "result.csv"]

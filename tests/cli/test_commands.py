import io
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
IMPORTS = """
import sys, tsformer.cli
try:
    tsformer.cli.main()
finally:
    print("imported", *{"torch", "lightning", "pandas"} & set(sys.modules))
"""


def test_the_readmes_first_command_forecasts(command):
    line = re.search(r"tsformer (forecast .*)", (ROOT / "README.md").read_text())[1]
    done = command(*shlex.split(line, comments=True))
    table = pd.read_csv(io.StringIO(done.out))
    assert done.status == 0 and done.err.startswith("1 series, weekly, 1958-03-29 to 2001-12-29, target co2")
    assert table["time"][0] == "2002-01-05" and table["forecast"].between(365, 380).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("forecast absent.csv --horizon 3", "absent.csv: No such file"),
        ("forecast . --horizon 3", "directory"),
        ("forecast sample:co2", "--horizon"),
        ("forecast sample:co2 --horizon 0", "--horizon"),
        ("forecast sample:co2 --horizon 1000000000", "100,000"),
        ("forecast sample:co2 --horizon 3 --target ppm", "'ppm', but the columns are date, co2"),
        ("forecast sample:co2 --horizon 3 --model arima", "seasonal-naive"),
        ("forecast sample:co2 --horizon 3 --quantiles 90", "between 0 and 1"),
        ("forecast sample:co2 --horizon 3 --freq often", "--freq"),
        ("forecast sample:co2 --horizon 3 --timezone Mars", "--timezone"),
        ("forecast sample:co2 --horizon 3 --encoding klingon", "--encoding"),
        ("forecast sample:co2 --horizon 3 --date-format %Q", "--date-format"),
        ("forecast sample:co2 --horizon 3 --output absent/out.csv", "cannot write"),
        ("forecast sample:co2 --horizon 3 --output out.xlsb", ".parquet"),
        ("forecast sample:co2 --horizon 3 --checkpoint absent.ckpt", "absent.ckpt"),
        ("forecast sample:co2 --horizon 3 --colour", "--colour"),
        ("backtest sample:co2 --horizon 3 --windows 0", "--windows"),
        ("fit --config nonsense", "patchtst"),
        ("test --config patchtst", "lightning fit"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, arguments, cause):
    done = command(*arguments.split())
    assert (done.status, done.out) == (2, "") and cause in done.err.splitlines()[-1]
    assert arguments.startswith("test") or done.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "imported"),
    [
        ("--help", set()),
        ("forecast sample:co2 --horizon 3 --target ppm", {"pandas"}),
        ("backtest sample:co2 --horizon 3 --model seasonal-naive", {"pandas"}),
        ("forecast sample:co2 --horizon 3", {"pandas", "torch"}),
    ],
)
def test_a_command_imports_only_what_it_needs(process, arguments, imported):
    done = process("-c", IMPORTS, *arguments.split())
    assert set(done.out.splitlines()[-1].split()) == {"imported"} | imported

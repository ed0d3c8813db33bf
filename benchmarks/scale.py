"""Time and memory against the size of the input, as whole processes on synthetic data.

python benchmarks/scale.py tables|images|parquet
"""

import sys
import tempfile
from pathlib import Path

from processes import TSFORMER, run


def write_table(path: Path, series: int, steps: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    order = rng.permutation(series * steps)
    ids = pa.array([f"item-{number}" for number in range(series)]).take(order // steps)
    columns = {
        "item": ids,
        "date": np.datetime64("2020-01-01") + order % steps,
        "sales": rng.gamma(2, 50, len(order)).round(2),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def write_images(directory: Path, count: int) -> None:
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    for number in range(count):
        (directory / str(number % 10)).mkdir(exist_ok=True, parents=True)
        image = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((256, 192))
        image.save(directory / str(number % 10) / f"{number}.jpg")


def write_parquet(path: Path, series: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    rng, steps = np.random.default_rng(0), np.arange(100 * 10_000)
    columns = {"unique_id": steps // 10_000, "ds": np.datetime64("2020-01-01T00", "s") + 3600 * (steps % 10_000)}
    block = pa.table(columns | {"y": rng.gamma(2, 50, len(steps))})
    with pyarrow.parquet.ParquetWriter(path, block.schema) as writer:
        for first in range(0, series, 100):
            writer.write_table(block.set_column(0, "unique_id", [columns["unique_id"] + first]))


def print_measurement(label: str, *arguments: object, repeats: int = 1) -> None:
    done = min(run(*TSFORMER, *arguments) for _ in range(repeats))
    print(f"| {label} | {done.seconds:.2f} | {done.gibibytes:.2f} |", flush=True)


def write_in_subprocess(function: str, *arguments: object) -> None:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    run(sys.executable, __file__, function, *arguments)


def measure_tables(scratch: Path) -> None:
    print_measurement("--help", "--help", repeats=5)
    for series, steps in ((1, 100), (1000, 1000), (10_000, 1000)):
        write_in_subprocess("write_table", scratch / "table.csv", series, steps)
        naive = ("forecast", scratch / "table.csv", "--horizon", 14, "--model", "naive")
        print_measurement(
            f"naive forecast of {series * steps:,} shuffled rows in {series:,} series",
            *naive,
            repeats=3 if series == 1 else 1,
        )


def measure_images(scratch: Path) -> None:
    for count in (5000, 50_000):
        write_in_subprocess("write_images", scratch / str(count), count)
        options = ("--output", scratch / "model.ckpt", "--epochs", 1, "--image-size", 32, "--batch-size", 128)
        print_measurement(f"one epoch on {count:,} images at 32 pixels", "finetune", scratch / str(count), *options)


def measure_parquet(scratch: Path) -> None:
    for series in (1000, 10_000):
        write_in_subprocess("write_parquet", scratch / "series.parquet", series)
        options = ["--data.path", scratch / "series.parquet", "--trainer.default_root_dir", scratch]
        options += ["--trainer.max_steps", 20, "--trainer.limit_val_batches", 4]
        print_measurement(
            f"20 steps on {series * 10_000:,} rows of Parquet", "fit", "--config", "patchtst_parquet", *options
        )


if __name__ == "__main__":
    name, *given = sys.argv[1:]
    if given:
        globals()[name](Path(given[0]), *map(int, given[1:]))
    else:
        print("| | seconds | GiB |\n|---|---|---|")
        with tempfile.TemporaryDirectory() as directory:
            {"tables": measure_tables, "images": measure_images, "parquet": measure_parquet}[name](Path(directory))

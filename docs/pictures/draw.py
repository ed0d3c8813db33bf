"""Draws the README's pictures: python docs/pictures/draw.py CHECKPOINT DIRECTORY

CHECKPOINT is the result of `tsformer finetune DIRECTORY` on the Grocery Store data set.
"""

import sys
from pathlib import Path

from matplotlib import pyplot, ticker

import tsformer

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
CLASS_COUNT = 8


def draw_forecast() -> None:
    tsformer.plot(tsformer.forecast("sample:co2", 52), "sample:co2").savefig(OUTPUT_DIRECTORY / "forecast.png", dpi=70)


def draw_accuracy(checkpoint: str, directory: str) -> None:
    table = tsformer.evaluate(checkpoint, directory)
    rows = table.loc[[0, *table[1:].nsmallest(CLASS_COUNT, "accuracy").index]][::-1]
    figure, axis = pyplot.subplots(figsize=(9, 2.8), layout="constrained")
    errors = [rows["accuracy"] - rows["accuracy_low"], rows["accuracy_high"] - rows["accuracy"]]
    axis.barh(rows["class"], rows["accuracy"], xerr=errors, color=["C1"] * CLASS_COUNT + ["C0"], ecolor="gray")
    axis.set(xlim=(0, 1), title=f"Test accuracy, overall and on the {CLASS_COUNT} hardest of {len(table) - 1} classes")
    axis.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    figure.savefig(OUTPUT_DIRECTORY / "classify.png", dpi=70)


if __name__ == "__main__":
    draw_forecast()
    draw_accuracy(*sys.argv[1:])

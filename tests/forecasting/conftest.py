import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def weekly_pattern():
    """Days with a weekly pattern of size 10 under noise of size 1, and the pattern over the next 14 days."""
    pattern = 50 + 10 * np.sin(2 * np.pi * np.arange(214) / 7)
    values = pattern[:200] + np.random.default_rng(1).normal(size=200)
    return pd.DataFrame({"date": pd.date_range("2022-01-03", periods=200), "sales": values}), pattern[200:]


@pytest.fixture
def stores():
    """120 days of three stores in each of two regions. The stores share a random daily factor."""
    rng, names = np.random.default_rng(0), ["region", "store", "date"]
    index = pd.MultiIndex.from_product([["east", "west"], [1, 2, 3], pd.date_range("2024", periods=120)], names=names)
    levels = np.repeat([20, 40, 60, 30, 50, 70], 120) * np.tile(1 + 0.05 * rng.normal(size=120), 6)
    return pd.DataFrame({"sales": levels + 3 * rng.normal(size=720)}, index).reset_index()

import numpy as np
import pandas as pd


def build_store_table():
    levels = [["north", "south"], ["mall", "airport"], pd.date_range("2024", periods=30)]
    index = pd.MultiIndex.from_product(levels, names=["region", "store", "day"])
    return pd.DataFrame({"sales": np.random.default_rng(0).poisson(40, len(index))}, index).reset_index()


def write_files():
    build_store_table().to_csv("stores.csv", index=False)

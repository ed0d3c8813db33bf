"""hierarchicalforecast's shrunk MinT on statsforecast's AutoETS, for planning.py. It runs in the peers' environment.

python benchmarks/hierarchy_peer.py DATA.parquet HORIZON WINDOWS OUTPUT.parquet
"""

import os
import sys

import pandas as pd
from hierarchicalforecast.core import HierarchicalReconciliation
from hierarchicalforecast.methods import MinTrace
from hierarchicalforecast.utils import aggregate
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

MODEL = "AutoETS/MinTrace_method-mint_shrink"

if __name__ == "__main__":
    source, horizon, window_count, output = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    table = pd.read_parquet(source).rename(columns={"time": "ds"}).assign(total="Total")
    series, summing, tags = aggregate(table, [["total"], ["total", "state"], ["total", "state", "industry"]])
    times, parts = sorted(series["ds"].unique()), []
    for window in range(window_count, 0, -1):
        process_count = int(os.environ.get("OMP_NUM_THREADS", -1))
        forecaster = StatsForecast([AutoETS(season_length=12)], "MS", n_jobs=process_count)
        base = forecaster.forecast(horizon, series[series["ds"] < times[-window * horizon]], level=[80], fitted=True)
        reconciler = HierarchicalReconciliation([MinTrace("mint_shrink")])
        fitted = forecaster.forecast_fitted_values()
        parts.append(reconciler.reconcile(Y_hat_df=base, Y_df=fitted, S_df=summing, tags=tags, level=[80]))
    rows = pd.concat(parts).merge(series)
    rows[["state", "industry"]] = rows["unique_id"].str.split("/", n=2, expand=True)[[1, 2]].fillna("Total")
    names = {"ds": "time", "y": "actual", MODEL: "mean", f"{MODEL}-lo-80": "q0.1", f"{MODEL}-hi-80": "q0.9"}
    rows.rename(columns=names).to_parquet(output)

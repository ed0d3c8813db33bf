"""Loaded predictors, other libraries' formats, and series that must not affect the others."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import SkippedSeriesWarning
from tsformer.forecasting import Predictor
from tsformer.forecasting.fitting import selection


def test_a_checkpoint_remembers_its_covariates_quantiles_and_horizon(command, stores):
    data = stores.assign(price=np.arange(720.0) % 5, sales=stores["sales"].where(stores["date"] < "2024-04-25"))
    expected = tsformer.forecast(data, 5, quantiles=[0.05, 0.95], future="price", holidays="US", save="model.ckpt")
    predictor = Predictor.load("model.ckpt")
    assert_frame_equal(predictor.predict(data), expected)
    assert list(predictor.predict(data, 2, [0.3]))[-2:] == ["q0.3", "mean"]
    assert predictor.predict(pa.table(data))["q0.95"].to_pylist() == expected["q0.95"].tolist()
    data.to_parquet("data.parquet")
    assert command("forecast", "data.parquet", "--checkpoint", "model.ckpt", "--output", "out.parquet").status == 0
    assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_utilsforecast_gives_the_scores_of_the_backtest(stores):
    evaluation, losses = (pytest.importorskip(f"utilsforecast.{name}") for name in ("evaluation", "losses"))
    scores, predictions = tsformer.backtest(stores, 7, return_predictions=True)
    table = evaluation.evaluate(predictions, [losses.mae, losses.coverage], level=[80])
    actual = table.groupby("metric")[scores["model"].tolist()].mean()
    assert_allclose(actual.loc[["mae", "coverage_level80"]].T, scores[["mae", "coverage"]])


def test_gluonts_scores_the_forecasts_of_the_job(stores):
    pytest.importorskip("gluonts")
    from gluonts.dataset.split import split
    from gluonts.ev.metrics import MAE
    from gluonts.model import evaluate_model

    from tsformer.forecasting.gluonts import GluonTSPredictor

    values, start = stores["sales"].to_numpy().reshape(6, 120), pd.Period("2024-01-01", "D")
    instances = split([{"start": start, "target": row} for row in values], offset=-7)[1].generate_instances(7)
    actual = evaluate_model(GluonTSPredictor(7), test_data=instances, metrics=[MAE()], seasonality=7)
    assert actual.iloc[0, 0] == pytest.approx(tsformer.backtest(stores, 7, windows=1)["mae"][0], rel=1e-5)
    (joint,) = GluonTSPredictor(7).predict([{"start": start, "target": values}])
    assert_allclose(joint.quantile(0.9).T.ravel(), tsformer.forecast(stores, 7)["q0.9"], rtol=1e-5)
    assert joint.start_date == start + 120


@pytest.mark.parametrize("options", [{}, {"model": "informer"}, {"model": "naive", "cumulative": True}], ids=str)
def test_a_discontinued_series_does_not_change_the_backtest_of_the_others(monkeypatch, weekly_pattern, options):
    monkeypatch.setattr(selection, "MAX_SCRATCH_STEPS", 2)
    own = weekly_pattern[0].assign(shop="own")
    tables = own, pd.concat([own, own[:60].assign(shop="a"), own[:50].assign(shop="b")])
    alone, together = (tsformer.backtest(x, 7, id="shop", return_predictions=True, **options)[1] for x in tables)
    assert set(together["unique_id"]) == {"a", "b", "own"}
    assert_frame_equal(alone, together[together["unique_id"] == "own"].reset_index(drop=True), atol=1e-3)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_invalid_series_are_skipped_with_one_warning_for_every_kind_of_frame(stores, library):
    stores.loc[3, "sales"] = np.inf
    table = pd.concat([stores, stores[130:131]], ignore_index=True)
    module = pytest.importorskip(library)
    data = table if library == "pandas" else module.from_pandas(table) if library == "polars" else pa.table(table)
    with pytest.warns(SkippedSeriesWarning) as caught:
        result = tsformer.forecast(data, 2, model="naive")
    assert type(result) is type(data) and len(result) == 8 and caught[0].filename == __file__
    causes = caught[0].message.skipped
    assert list(causes) == ["east / 1", "east / 2"] and "infinite" in causes["east / 1"]

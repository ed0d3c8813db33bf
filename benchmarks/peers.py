"""What the forecasting peers do for the benchmarks. It runs in their environment, and imports nothing of ours.

peers.py forecast MODEL FILE HORIZON SEASON WINDOWS   a table of unique_id, ds and y; 0 windows forecasts the future
peers.py chronos FILE.npz                             Chronos-2's quantiles for series with covariates
peers.py suite FILE TASK_JSON                         Chronos-2's deciles and seconds for a task of suite.py
peers.py etth1 FILE TARGET SECONDS                    the seconds of training until the test MSE is TARGET
"""

import contextlib
import json
import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd

LEVELS = [0.5, 0.1, 0.9]
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "enable_checkpointing": False}
QUIET["num_lr_decays"] = 1  # at the last step: its default of none fails on recent torch


def build_long_table(series: list[np.ndarray]) -> pd.DataFrame:
    """These libraries take no gaps, so they are interpolated linearly."""
    filled = (pd.Series(y).interpolate(limit_direction="both") for y in series)
    return pd.concat(pd.DataFrame({"unique_id": n, "ds": y.index, "y": y}) for n, y in enumerate(filled))


def load_chronos_pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2")


def build_forecaster(name: str, training_series: list[np.ndarray], horizon: int, season: int):
    """Return a function from series to their (N, F, 3) medians and bounds. A network is fitted only once."""
    if name == "Chronos-2":
        pipeline = load_chronos_pipeline()
        return lambda series: np.concatenate(pipeline.predict_quantiles(series, horizon, LEVELS)[0])
    if name == "PatchTST":
        from neuralforecast import NeuralForecast, losses, models

        loss = losses.pytorch.MQLoss(level=[80])
        network = models.PatchTST(
            horizon, max(3 * horizon, 32), loss=loss, max_steps=300, windows_batch_size=128, **QUIET
        )
        fitted = NeuralForecast([network], freq=1)
        fitted.fit(build_long_table(training_series))
        return lambda series: fitted.predict(build_long_table(series)).iloc[:, 2:].to_numpy().reshape(-1, horizon, 3)
    from statsforecast import StatsForecast, models

    fitter = StatsForecast(
        [getattr(models, name)(season_length=season)], freq=1, n_jobs=-1 if len(training_series) > 50 else 1
    )
    return lambda series: (
        fitter.forecast(horizon, build_long_table(series), level=[80]).iloc[:, 2:].to_numpy().reshape(-1, horizon, 3)
    )


def forecast(name: str, path: str, *numbers: str) -> list:
    horizon, season, windows = map(int, numbers)
    series = [rows["y"].to_numpy() for _, rows in pd.read_csv(path).groupby("unique_id")]
    histories = [[y[: len(y) - back * horizon] for y in series] for back in range(windows, 0, -1) or [0]]
    predict = build_forecaster(name, histories[0], horizon, season)
    return np.stack([predict(part) for part in histories], 1).reshape(-1, horizon, 3).tolist()


def chronos(path: str) -> list:
    arrays, pipeline = dict(np.load(path)), load_chronos_pipeline()
    length = arrays["y"].shape[1]
    horizon, inputs = arrays["price"].shape[1] - length, []
    for y, visits, price, offer in zip(*(arrays[name] for name in ("y", "visits", "price", "offer")), strict=True):
        past = {"visits": visits, "price": price[:length], "offer": offer[:length]}
        future = {"price": price[length:], "offer": offer[length:]}
        inputs.append({"target": y, "past_covariates": past, "future_covariates": future})
    both = (list(arrays["y"]), inputs)
    return [np.concatenate(pipeline.predict_quantiles(each, horizon, LEVELS)[0]).tolist() for each in both]


def suite(path: str, task_json: str) -> dict:
    task, pipeline, inputs, actual = json.loads(task_json), load_chronos_pipeline(), [], []
    start, horizon = time.perf_counter(), task["horizon"]
    for _, rows in pd.read_parquet(path).groupby("id"):
        y, covariates = rows["y"].to_numpy(float), {name: rows[name].to_numpy(float) for name in task["future"]}
        for cutoff in range(len(y) - horizon * task["windows"], len(y), horizon):
            past = {name: x[:cutoff] for name, x in covariates.items()}
            future = {name: x[cutoff : cutoff + horizon] for name, x in covariates.items()}
            inputs.append({"target": y[:cutoff], "past_covariates": past, "future_covariates": future})
            actual += y[cutoff : cutoff + horizon].tolist()
    batch_size = 256 if len(inputs[0]["target"]) < 200 else 32
    levels = [level / 10 for level in range(1, 10)]
    quantiles = np.concatenate(pipeline.predict_quantiles(inputs, horizon, levels, batch_size=batch_size)[0])
    return {"actual": actual, "quantiles": quantiles.reshape(-1, 9).tolist(), "seconds": time.perf_counter() - start}


def etth1(path: str, target: str, limit: str) -> list:
    """The paper's settings. Scoring is not timed. Returns the seconds and the best test MSE by then."""
    import torch
    from neuralforecast import NeuralForecast, losses, models
    from pytorch_lightning import Callback

    values = pd.read_csv(path).iloc[:, 1:].to_numpy(np.float32)
    windows = torch.from_numpy(values[-2880 - 336 :].T).unfold(1, 432, 1).flatten(0, 1)
    seconds, best = [0.0], [np.inf]

    class TargetMonitor(Callback):
        def __deepcopy__(self, memo):
            return self

        def on_train_batch_start(self, *_):
            self.start_time = time.perf_counter()

        @torch.no_grad()
        def on_train_batch_end(self, trainer, model, *_):
            seconds[0] += time.perf_counter() - self.start_time
            if trainer.global_step % 50 == 0:
                model.eval()
                parts = [
                    model({"insample_y": part[:, :336, None]})[..., 0] - part[:, 336:] for part in windows.split(512)
                ]
                best[0] = min(best[0], torch.cat(parts).square().mean().item())
                model.train()
                trainer.should_stop = best[0] <= float(target) or seconds[0] > float(limit)

    shape = {"hidden_size": 16, "n_heads": 4, "linear_hidden_size": 128, "dropout": 0.3, "fc_dropout": 0.0}
    steps = {"learning_rate": 2e-3, "windows_batch_size": 256, "max_steps": 100_000, "callbacks": [TargetMonitor()]}
    network = models.PatchTST(96, 336, loss=losses.pytorch.MAE(), **shape, **steps, **QUIET)
    NeuralForecast([network], freq=1).fit(build_long_table(list(values[:8640].T)))
    return [seconds[0], best[0]]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(sys.stderr):
        result = {"forecast": forecast, "chronos": chronos, "etth1": etth1, "suite": suite}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result))

"""The predictor for each value of `--model`."""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from tsformer.forecasting.covariate_regression import remove_effects
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.ensemble import Ensemble
from tsformer.forecasting.fitting.validation import MIN_BLOCKS, ValidationSplit
from tsformer.forecasting.models.autoformer import Autoformer
from tsformer.forecasting.models.chronos import chronos_2
from tsformer.forecasting.models.informer import Informer
from tsformer.forecasting.models.parts import Forecaster
from tsformer.forecasting.predictor import Predictor, load_network
from tsformer_core import kernels
from tsformer_core.errors import require

log = logging.getLogger(__name__)

MAX_PREDICTION_LENGTH = 720
MIN_FINE_TUNE_VALUES = 500
MAX_FINE_TUNE_STEPS, MAX_SCRATCH_STEPS = 200, 1000
FINE_TUNE_LR, SCRATCH_LR = 5e-5, 2e-3
FROM_SCRATCH = {"informer": Informer, "autoformer": Autoformer}


@dataclass
class ModelFitter:
    """Builds predictors for one horizon, within one time limit."""

    horizon: int
    seed: int = 0
    devices: int = 1
    time_limit: float | None = None
    start_time: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float:
        return np.inf if self.time_limit is None else self.start_time + self.time_limit - time.monotonic()

    @property
    def prediction_length(self) -> int:
        return min(self.horizon, MAX_PREDICTION_LENGTH)

    def fit(self, model: str, panel: Panel, candidates: Sequence[str] = ()) -> Predictor:
        if model in FROM_SCRATCH:
            adjusted = remove_effects(panel)[0].drop_regressors() if panel.has_regressors else panel
            return self._train_from_scratch(model, adjusted)
        pretrained = Predictor((chronos_2() if model == "chronos-2" else load_network()).to(kernels.select_device()))
        return self._select_best(pretrained, panel, candidates) if model == "best" else pretrained

    def _select_best(self, best: Predictor, panel: Panel, candidates: Sequence[str]) -> Predictor:
        """The pretrained network stays unless a challenger beats it on the validation split, in a paired test."""
        split = ValidationSplit.from_panel(panel, self.prediction_length)
        if split.block_count < MIN_BLOCKS:
            log.info("kept the pretrained network: the series are too short to validate another model")
            return best
        challengers = {name: self.fit(name, split.training) for name in candidates}
        if (value_count := split.training.lengths.sum()) >= MIN_FINE_TUNE_VALUES and self.seconds_left >= 10:
            step_count = int(np.clip(value_count / 200, 30, MAX_FINE_TUNE_STEPS))
            batch_size = int(np.clip(16_384 // min(int(split.training.lengths.max()), best.network.context), 8, 128))
            tuned = self._train(copy.deepcopy(best.network), split.training, step_count, FINE_TUNE_LR, batch_size)
            challengers = {"the fine-tuned network": Predictor(tuned)} | challengers
        incumbent = split.predict(best)
        for name, challenger in challengers.items():
            if gain := split.compute_significant_gain(incumbent, forecasts := split.predict(challenger)):
                log.info(f"selected {name}, which lowers the validation loss by {gain:.1%}")
                best, incumbent = challenger, forecasts
        return best

    def _train_from_scratch(self, model: str, panel: Panel) -> Predictor:
        split = ValidationSplit.from_panel(panel, self.prediction_length)
        lengths = split.training.lengths
        require(lengths.max() >= 16, f"--model {model} trains from scratch: the series are too short (under 16 steps)")
        context = int(np.clip(np.median(lengths) // 3, 4, max(96, min(self.prediction_length, 336))))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            network: Forecaster = FROM_SCRATCH[model](context, self.prediction_length)
        step_count = int(np.clip(lengths.sum() / 20, 150, MAX_SCRATCH_STEPS))
        network = self._train(network, split.training, step_count, SCRATCH_LR, 32)
        return Predictor(network, Ensemble(interval_scale=split.fit_interval_scale(split.predict(Predictor(network)))))

    def _train(self, network: Forecaster, panel: Panel, step_count: int, lr: float, batch_size: int) -> Forecaster:
        from tsformer.forecasting.data.module import SeriesData
        from tsformer.forecasting.task import ForecastTask
        from tsformer_core.training import Optimization
        from tsformer_core.training.fitting import fit_task

        data = SeriesData(
            "the data",
            horizon=self.prediction_length,
            windows_per_epoch=step_count * batch_size,
            batch_size=batch_size,
            seed=self.seed,
        )
        data.set_splits(panel, panel, panel, panel)
        limit = None if self.time_limit is None else max(self.seconds_left, 0) / 2 + 1e-3
        task = ForecastTask(network, optimization=Optimization(lr=lr, warmup=0.1), time_limit=limit, seed=self.seed)
        options = {"max_steps": step_count, "limit_val_batches": 0, "gradient_clip_val": 1.0}
        trained = fit_task(task, data, "training", self.devices, None, **options).network
        assert isinstance(trained, Forecaster)
        return trained.to(kernels.select_device())

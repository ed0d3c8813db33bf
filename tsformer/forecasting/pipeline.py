"""The steps that `forecast` and `backtest` share, whether on a whole table or on one partition of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from tsformer.forecasting.baselines import BASELINES
from tsformer.forecasting.bounds import BoundedModel
from tsformer.forecasting.data.diagnostics import diagnose_series, validate_future_covariates
from tsformer.forecasting.data.loading import DataOptions, JobLog
from tsformer.forecasting.data.metadata import build_metadata
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.data.read import Reading
from tsformer.forecasting.evaluation.backtest import Backtest
from tsformer.forecasting.explanation import compute_effects, get_effect_columns
from tsformer.forecasting.fitting.options import TRAINED_MODELS, ModelOptions
from tsformer.forecasting.forecasts import (
    Forecasts,
    Model,
    build_forecast_table,
    resolve_horizon,
    resolve_quantile_levels,
)
from tsformer.tables.options import as_list
from tsformer.tables.sources import Source
from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike

MAX_CUMULATIVE_HORIZON = 10_000


@dataclass(frozen=True)
class OutputOptions:
    """What the rows and columns of a forecast describe."""

    horizon: int
    quantile_levels: list[float]
    cumulative: bool
    hierarchy: list[str]
    bounds: tuple[float, float]
    explain: bool

    @classmethod
    def from_arguments(
        cls,
        metadata: dict[str, Any],
        horizon: int | None,
        quantiles: Sequence[float] | None,
        cumulative: bool,
        hierarchy: Sequence[str] | str | None,
        bounds: tuple[float | None, float | None],
        explain: bool,
    ) -> Self:
        """A checkpoint's `metadata` supplies the horizon and the quantiles, unless they are given."""
        horizon, levels = resolve_horizon(horizon, metadata), resolve_quantile_levels(quantiles, metadata)
        for name, bound in zip(("--min", "--max"), bounds, strict=True):
            is_valid = bound is None or (isinstance(bound, Real) and math.isfinite(bound))
            require(is_valid, f"{name} must be a finite number, not {bound!r}")
        low, high = -np.inf if bounds[0] is None else bounds[0], np.inf if bounds[1] is None else bounds[1]
        require(low <= high, f"--min {low:g} is above --max {high:g}")
        problem = f"--cumulative takes a --horizon of up to {MAX_CUMULATIVE_HORIZON:,}, not {horizon:,}"
        require(not cumulative or horizon <= MAX_CUMULATIVE_HORIZON, problem)
        return cls(horizon, levels, cumulative, as_list(hierarchy), (low, high), explain)


@dataclass(frozen=True)
class Pipeline:
    """From a reading to a table of forecasts. It holds only options, so it can be sent to other processes."""

    data: DataOptions
    model: ModelOptions
    output: OutputOptions

    @classmethod
    def from_options(cls, data: DataOptions, model: ModelOptions, output: OutputOptions) -> Self:
        """The columns of a hierarchy become the ids."""
        if output.hierarchy:
            is_consistent = data.read.id is None or set(as_list(data.read.id)) == set(output.hierarchy)
            require(is_consistent, f"--hierarchy names all the id columns, but --id is {as_list(data.read.id)}")
            data = replace(data, read=replace(data.read, id=output.hierarchy))
        return cls(data, model, output)

    def get_whole_table_option(self) -> str | None:
        """Return an option under which the forecasts of a series depend on all the other series, if there is one."""
        if self.model.model in TRAINED_MODELS:
            return f"--model {self.model.model}"
        return "--hierarchy" if self.output.hierarchy else None

    def load(self, source: Source, horizon: int = 0) -> Reading:
        """The reader's messages cite `--id`, whose role `--hierarchy` takes."""
        try:
            return self.data.load(source, horizon)
        except InputError as error:
            if not self.output.hierarchy:
                raise
            raise InputError(str(error).replace("--id", "--hierarchy")) from error

    def prepare_panel(self, reading: Reading, log: JobLog, is_backtest: bool = False) -> Panel:
        horizon, notes = self.output.horizon, []
        if not is_backtest:
            notes = [*validate_future_covariates(reading.panel, horizon)]
            notes += diagnose_series(reading.panel, horizon, with_ends=not self.output.hierarchy)
        if self.output.explain:
            get_effect_columns(reading.panel.covariates, bool(reading.panel.holidays))
        if self.output.hierarchy:
            from tsformer.forecasting.hierarchy.structure import add_totals

            reading = add_totals(reading, horizon)
        log.add_reading(reading)
        log.add_notes(*notes)
        return reading.panel

    def wrap_model(self, model: Model, panel: Panel) -> Model:
        """Add bounds, reconciliation and running totals. Their parameters are estimated on the end of `panel`."""
        output, depths = self.output, None
        if output.hierarchy:
            from tsformer.forecasting.hierarchy.model import HierarchicalModel

            model = HierarchicalModel.fit(model, panel, output.horizon, output.bounds)
            depths = model.hierarchy.depths
        elif np.isfinite(output.bounds).any():
            model = BoundedModel(model, *output.bounds)
        if output.cumulative:
            from tsformer.forecasting.evaluation.cumulative import CumulativeModel

            model = CumulativeModel.fit(model, panel, output.horizon, depths)
        return model

    def wrap_with_baselines(self, model: Model, panel: Panel) -> dict[str, Model]:
        return {
            name: self.wrap_model(base_model, panel)
            for name, base_model in ({self.model.name: model} | BASELINES).items()
        }

    def forecast(self, model: Model, panel: Panel) -> tuple[Forecasts, pd.DataFrame]:
        forecasts = model.forecast_panel(panel, self.output.horizon, self.output.quantile_levels)
        table = build_forecast_table(panel, forecasts, self.output.quantile_levels)
        return forecasts, self._add_effects(table, model, panel, forecasts)

    def create_backtest(self, panel: Panel, window_count: int | None = None, stride: int | None = None) -> Backtest:
        backtest = Backtest.from_panel(panel, self.output.horizon, window_count, stride)
        return replace(backtest, is_cumulative=self.output.cumulative)

    def build_backtest_table(self, backtest: Backtest, model: Model, forecasts: Forecasts) -> pd.DataFrame:
        table = backtest.build_table(forecasts, self.output.quantile_levels)
        return self._add_effects(table, model, backtest.get_past_panel(), forecasts)

    def save_model(self, model: Model, panel: Panel, path: PathLike) -> None:
        """Write a checkpoint that also holds the column roles, the special days, the horizon and the quantiles."""
        from tsformer.forecasting.predictor import Predictor

        assert isinstance(model, Predictor)
        metadata = model.metadata | build_metadata(panel, self.data.read, self.output.horizon)
        metadata |= {"holidays": self.data.holidays, "calendar": self.data.calendar}
        replace(model, metadata=metadata | {"quantiles": self.output.quantile_levels}).save(path)

    def _add_effects(self, table: pd.DataFrame, model: Model, panel: Panel, forecasts: Forecasts) -> pd.DataFrame:
        return table.assign(**compute_effects(model, panel, forecasts.median)) if self.output.explain else table


def skip_short_series(backtest: Backtest, log: JobLog) -> Backtest:
    names = np.array(backtest.panel.get_names())[~backtest.is_long_enough].tolist()
    log.add_skipped(dict.fromkeys(names, f"no more than the {backtest.held_out_length:,} steps that are held out"))
    return backtest.drop_short_series()


def validate_backtest_length(backtest: Backtest) -> None:
    require(
        backtest.is_long_enough.any(),
        f"holding out {backtest.held_out_length:,} steps leaves nothing of the longest series, "
        f"which has {backtest.panel.lengths.max():,}: lower --horizon or --windows",
    )

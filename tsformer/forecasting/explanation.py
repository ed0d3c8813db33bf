"""`--explain`: each forecast as a baseline plus the effects of the covariates and the holidays."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from tsformer.forecasting.data.panel import HOLIDAY_COVARIATE, Floats, Panel
from tsformer.forecasting.forecasts import Model
from tsformer_core.errors import require

MAX_REGRESSORS = 20


def get_effect_columns(covariates: Iterable[str], has_holidays: bool) -> dict[str, str]:
    """Return the output column for the name of each regressor."""
    names = {name: f"effect_{name}" for name in covariates}
    if has_holidays:
        names[HOLIDAY_COVARIATE] = "effect_public_holidays" if "holidays" in names else "effect_holidays"
    require(names, "--explain needs something to explain: add --future, --past or --holidays")
    require(len(names) <= MAX_REGRESSORS, f"--explain takes up to {MAX_REGRESSORS} covariates, not {len(names)}")
    return names


def compute_effects(model: Model, panel: Panel, medians: Floats) -> dict[str, Floats]:
    """Return the flattened columns `baseline` and `effect_NAME`, which sum to the (N, F) `medians` of `model`.

    The regressors are activated one at a time, in one order and then in its reverse. The mean of the two increments is
    the Shapley value if the interactions are pairwise, and takes 2K forecasts where the exact value takes 2^K.
    """
    labels = get_effect_columns(panel.covariates, bool(panel.holidays))
    names = list(labels)

    @cache
    def forecast_without(neutralized: frozenset[str]) -> Floats:
        if not neutralized:
            return medians
        return model.forecast_panel(replace(panel, neutralized=neutralized), medians.shape[1], [0.5]).median

    columns = {"baseline": forecast_without(frozenset(names)).ravel()}
    for index, name in enumerate(names):
        others = frozenset(names[:index]), frozenset(names[index + 1 :])
        first, second = (forecast_without(subset) - forecast_without(subset | {name}) for subset in others)
        columns[labels[name]] = (first + second).ravel() / 2
    return columns

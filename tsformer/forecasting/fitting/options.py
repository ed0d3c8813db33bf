"""The options that choose a model. Only fitting a network imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tsformer.forecasting.baselines import BASELINES
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.forecasts import Model
from tsformer.tables.options import as_list
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike

if TYPE_CHECKING:
    from tsformer.forecasting.predictor import Predictor

CANDIDATES = ("informer", "autoformer", "chronos-2")
TRAINED_MODELS = ("informer", "autoformer", "best")
MODELS = ("patchtst", "zero-shot", *CANDIDATES, "best", *BASELINES)


@dataclass(frozen=True)
class ModelOptions:
    """The arguments of `tsformer.forecast` that have these names. `predictor` is the loaded `checkpoint`."""

    model: str | None = None
    predictor: "Predictor | None" = None
    candidates: Sequence[str] = ()
    seed: int = 0
    devices: int = 1
    time_limit: float | None = None

    def __post_init__(self) -> None:
        require(self.model in (None, *MODELS), f"--model {self.model} is not one of {', '.join(MODELS)}")
        require(set(as_list(self.candidates)) <= set(CANDIDATES), f"--candidates takes any of {', '.join(CANDIDATES)}")
        require(self.model == "best" or not self.candidates, "--candidates goes with --model best")
        require(not (self.model and self.predictor), "--checkpoint is already a model: omit --model")
        require(self.seed >= 0, "--seed must not be negative")
        require(self.time_limit is None or self.time_limit > 0, "--time-limit must be a positive number of seconds")

    @property
    def name(self) -> str:
        return "checkpoint" if self.predictor else self.model or "patchtst"

    @property
    def metadata(self) -> dict[str, Any]:
        return self.predictor.metadata if self.predictor else {}

    def fit(self, panel: Panel, horizon: int) -> Model:
        """Return the chosen model. One of `TRAINED_MODELS` is trained on `panel`."""
        if self.model in BASELINES:
            problem = f"--model {self.model} cannot use --past, --future, --holidays or --calendar"
            require(not panel.has_regressors, problem)
            return BASELINES[self.model]
        from tsformer.forecasting.fitting.selection import ModelFitter
        from tsformer_core.kernels import validate_device_count

        validate_device_count(self.devices)
        problem = "--candidates cannot be combined with covariates or special days"
        require(not (panel.has_regressors and self.candidates), problem)
        fitter = ModelFitter(horizon, self.seed, self.devices, self.time_limit)
        return self.predictor or fitter.fit(self.name, panel, as_list(self.candidates))


def load_checkpoint(checkpoint: "PathLike | Predictor | None") -> "Predictor | None":
    """Load a path onto the fastest device. A `Predictor` stays on its own."""
    if checkpoint is None:
        return None
    from tsformer.forecasting.predictor import Predictor
    from tsformer_core.kernels import select_device

    if isinstance(checkpoint, Predictor):
        return checkpoint
    predictor = Predictor.load(checkpoint)
    predictor.network.to(select_device())
    return predictor

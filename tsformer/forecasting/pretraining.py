"""The task that pretrains `CalendarPatchTST` on synthetic series."""

from typing import Any, NamedTuple

import torch
import torch.fx.experimental._config
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tsformer.forecasting.data.batch import Batch
from tsformer.forecasting.models.calendar_patchtst.features import Features, compute_features
from tsformer.forecasting.models.calendar_patchtst.network import CalendarPatchTST
from tsformer.forecasting.models.calendar_patchtst.operators import compress, expand
from tsformer.forecasting.models.calendar_patchtst.target import MAX_COMPRESSED
from tsformer.forecasting.models.parts import Forecaster
from tsformer.forecasting.predictor import KIND
from tsformer_core.errors import require
from tsformer_core.kernels import get_constant, select_dtype
from tsformer_core.training import Task

# cuDNN's attention builds a plan for each new shape, which takes far longer than a step.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MAX_QUERY_COUNT = 112
LEAD_DECAY = 0.7  # the power of the lead with which a later step's probability of being queried falls


class FeatureBatch(NamedTuple):
    """The features of some future steps, and their (B, Q, 1) values in compressed units."""

    features: Features
    target: Tensor


class PretrainingTask(Task):
    """Trains on `SyntheticData`, by a pinball loss in which easy and hard series count alike.

    Args:
        network: A `CalendarPatchTST`, new or from `load_network`.
        compile: Compile each block for batches of any shape.
    """

    kind = KIND
    metrics = ("loss",)
    network: CalendarPatchTST

    def __init__(self, network: Forecaster, compile: bool = False, **kwargs: Any) -> None:
        require(
            isinstance(network, CalendarPatchTST), f"network must be a CalendarPatchTST, not {type(network).__name__}"
        )
        super().__init__(network, compile=False, **kwargs)
        self.compiles_blocks = compile

    @staticmethod
    def transform_batch(batch: Batch, generator: torch.Generator) -> FeatureBatch:
        """Compute the features of the first future steps and of a sample of the later ones."""
        inputs, device = batch.inputs, generator.device
        query_count = min(inputs.horizon, MAX_QUERY_COUNT, 16 + inputs.horizon // 4)
        lead = torch.arange(1, inputs.horizon + 1, device=device)
        priority = torch.rand(inputs.horizon, generator=generator, device=device) * lead**LEAD_DECAY
        steps = priority.masked_fill(lead <= query_count // 3, 0).topk(query_count, largest=False).indices
        covariates = torch.stack(list(inputs.future_covariates.values()), 1) if inputs.future_covariates else None
        features = compute_features(inputs, covariates, steps, select_dtype(device))
        features = Features(*(x.nan_to_num_(0, 0, 0) for x in features))
        target = compress((batch.future_values[:, steps, None] - features.loc) / features.scale)
        return FeatureBatch(features, target.clamp(-MAX_COMPRESSED, MAX_COMPRESSED))

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.compiles_blocks:
            network = self.network
            torch.fx.experimental._config.use_duck_shape = False  # sizes that are equal by chance must not recompile
            for module in (
                network.past_embedding,
                network.step_mixer,
                *network.encoder.blocks,
                *network.decoder.blocks,
            ):
                module.compile(dynamic=True)

    def loss(self, batch: FeatureBatch) -> tuple[Tensor, Tensor]:
        """Each loss is divided by the forecast's own detached spread, which makes its gradient that of a logarithm."""
        quantiles, target, is_known = self._predict(batch)
        # The loss in the series' own units keeps the upper quantiles from growing exponentially at little cost.
        quantiles = torch.stack([quantiles, expand(quantiles.clamp(-MAX_COMPRESSED, MAX_COMPRESSED))])
        spread = (quantiles[..., -3] - quantiles[..., 2]).detach() / 3.3
        scale = 0.5 * spread + 0.5 * spread.mean(-1, keepdim=True) + 0.1 * batch.features.noise[..., 0] + 0.003
        losses = self._compute_pinball(quantiles, torch.stack([target, expand(target)])) / scale
        return (losses.mean(0) * is_known).sum(), is_known.sum()

    def validation_step(self, batch: FeatureBatch, index: int) -> None:
        """Log the mean logarithm of each series' pinball loss."""
        with torch.compiler.set_stance("force_eager"):
            quantiles, target, is_known = self._predict(batch)
        losses = (self._compute_pinball(quantiles, target) * is_known).mean(1)
        self.log_means("val", {"loss": (losses + 0.003).log()}, is_known.any(1))

    def _predict(self, batch: FeatureBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the quantiles, the targets without NaN, and where those are known."""
        floor = batch.features.floor
        with sdpa_kernel(ATTENTION_BACKENDS):
            quantiles = self.network.predict_compressed(batch.features, is_padded=False)
        return floor + F.leaky_relu(quantiles - floor, 0.03), batch.target.nan_to_num(), ~batch.target[..., 0].isnan()

    def _compute_pinball(self, quantiles: Tensor, target: Tensor) -> Tensor:
        errors = target - quantiles
        return (errors * (get_constant(self.network.levels, errors) - (errors < 0).float())).mean(-1)

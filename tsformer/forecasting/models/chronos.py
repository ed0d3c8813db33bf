"""Chronos-2 (Ansari et al., 2025), whose weights Amazon publishes under Apache-2.0."""

import json
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.inputs import ForecastInput, InputRequirements
from tsformer.forecasting.models.parts import Forecaster, Prediction, Scale, compute_quantile_mean, last_steps, patches
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import rotary
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.io.weights import download_snapshot, load_renamed_weights
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.network import Part, find_linear_layers
from tsformer_core.norms import RMSNorm
from tsformer_core.stacks import Stack

WEIGHT_NAME_PATTERNS = {
    r"\.block\.(\d+)\.layer\.": r".blocks.\1.residuals.",
    **{
        rf"\.self_attention\.{projection[0]}\.": f".layer.{projection}."
        for projection in ("query", "key", "value", "out")
    },
    r"\.mlp\.wi\.": ".layer.up.",
    r"\.mlp\.wo\.": ".layer.down.",
    r"\.(final_)?layer_norm\.": ".norm.",
    r"^encoder": "stack",
    r"^input_patch_embedding": "embed",
    r"^output_patch_embedding": "unembed",
    r"\.hidden_layer\.": ".up.",
    r"\.output_layer\.": ".down.",
    r"\.residual_layer\.": ".skip.",
}


class Chronos2(Forecaster):
    """Patches of a series and of its covariates attend along time and across those channels, in turn.

    Args:
        context: The maximum number of steps of history.
        horizon: The maximum number of steps to forecast at once.
        patch: Steps in a patch.
        width: The width of the tokens.
        depth: Blocks.
        heads: Attention heads.
        hidden: The width inside the feed-forward.
        quantiles: The levels to forecast, 0.5 among them.
    """

    requirements = InputRequirements(covariates=True)

    def __init__(
        self,
        context: int = 8192,
        horizon: int = 1024,
        patch: int = 16,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        hidden: int = 3072,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> None:
        super().__init__()
        self.context, self.horizon, self.levels = context, horizon, tuple(quantiles)
        self.patch, self.head_width = patch, width // heads
        self.embed = SkipMLP(3 * patch, hidden, width)
        self.separator = nn.Parameter(0.02 * torch.randn(width))
        blocks = (
            Block(
                width,
                Attention(width, heads, bias=False, scale=1),
                AcrossChannels(width, heads, bias=False, scale=1),
                FeedForward(width, hidden, F.relu, bias=False),
                norm=RMSNorm,
            )
            for _ in range(depth)
        )
        self.stack = Stack(blocks, RMSNorm(width))
        self.unembed = SkipMLP(width, hidden, len(quantiles) * patch)

    def compute_forecast(self, inputs: ForecastInput) -> Prediction:
        columns = [
            _encode_target_means(x, inputs.past_values) if name in inputs.categorical else x
            for name, x in {**inputs.past_covariates, **inputs.future_covariates}.items()
        ]
        step_count = inputs.past_values.size(1) + inputs.horizon
        columns = [F.pad(x, (0, step_count - x.size(1)), value=torch.nan) for x in columns]
        return self(inputs.past_values, inputs.horizon, None, torch.stack(columns, 1) if columns else None)

    def forward(
        self, history: Tensor, horizon: int, periods: Tensor | None = None, covariates: Tensor | None = None
    ) -> Prediction:
        past, future = -(-min(history.size(1), self.context) // self.patch), -(-horizon // self.patch)
        steps = F.pad(history, (0, horizon), value=torch.nan)[:, None]
        steps = steps if covariates is None else torch.cat([steps, covariates], 1)
        steps = last_steps(steps, past * self.patch + horizon)
        steps, channels = F.pad(steps, (0, -horizon % self.patch), value=torch.nan).flatten(0, 1), steps.size(1)

        scale, observed = Scale.of(steps[:, : past * self.patch]), (~steps.isnan()).float()
        clock = (torch.arange(steps.size(1), device=steps.device) - past * self.patch) / self.context
        features = torch.stack([clock.expand_as(observed), scale.normalise(steps).asinh(), observed], 1)
        x = self.embed(patches(features, self.patch, self.patch))
        x = torch.cat([x[:, :past], self.separator.expand(len(x), 1, -1), x[:, past:]], 1)
        attention_mask = F.pad(
            observed.unflatten(1, (-1, self.patch))[:, :past].amax(2) > 0, (0, 1 + future), value=True
        )
        rotation = rotary(x.size(1), self.head_width, device=x.device)
        x = self.stack(
            x, Context(Mask(real=attention_mask), rotation=rotation, grid=(channels, x.size(1)), tail=future)
        )

        quantiles = self.unembed(x[::channels]).float().unflatten(2, (-1, self.patch)).mT.flatten(1, 2)[:, :horizon]
        quantiles = quantiles.sinh().sort().values  # the network's raw quantiles can cross
        target = Scale(*(part[::channels] for part in scale))
        return target.restore(Prediction(compute_quantile_mean(quantiles.detach(), self.levels), quantiles))

    def get_head_modules(self) -> list[Part]:
        return [self.unembed]

    def get_adapter_targets(self) -> dict[str, nn.Linear]:
        """The head's layers too, since format 1 checkpoints hold LoRA weights for them."""
        return find_linear_layers(self)


def _encode_target_means(codes: Tensor, history: Tensor) -> Tensor:
    """Each category as the mean of the history where it held, shrunk toward the overall mean as by one more value."""
    categories, index = codes.nan_to_num(-1).unique(return_inverse=True)
    zeros, past_index = history.new_zeros(len(history), len(categories)), index[:, : history.size(1)]
    sums, counts = (zeros.scatter_add(1, past_index, x) for x in (history.nan_to_num(), (~history.isnan()).to(zeros)))
    means = (history.nanmean(1, keepdim=True).nan_to_num() + sums) / (1 + counts)
    return means.gather(1, index).masked_fill(codes.isnan(), torch.nan)


class AcrossChannels(Attention):
    """Attention among the channels of one series, at each time. `Context.grid` holds the channels and the tokens."""

    def forward(self, x: Tensor, context: Context) -> Tensor:  # type: ignore[override]
        assert context.grid is not None and context.mask.real is not None
        channels, tokens = context.grid[0], x.size(1)
        if channels == 1 and self.qkv is None:  # a lone channel can attend only to itself
            out = self.out(self.value(x))
            # DDP waits for a gradient of every trainable parameter, so the unused ones get a zero gradient.
            unused = [*self.query.parameters(), *self.key.parameters(), *self.parameters(recurse=False)]
            return out + 0 * sum(weight.flatten()[0] for weight in unused) if self.training else out

        def transpose_groups(rows: Tensor, group: int) -> Tensor:
            return rows.unflatten(0, (-1, group)).transpose(1, 2).flatten(0, 1)

        mask = replace(context.mask, real=transpose_groups(context.mask.real[:, -tokens:], channels))
        return transpose_groups(super().forward(transpose_groups(x, channels), Context(mask)), tokens)


class SkipMLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up, self.down, self.skip = Linear(inputs, hidden), Linear(hidden, outputs), Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x).relu()) + self.skip(x)


def chronos_2(name: str = "amazon/chronos-2") -> Forecaster:
    """Chronos-2 with its pretrained weights, a download of 480 MB.

    Args:
        name: Its name on the hub, or a directory of its files.
    """
    from safetensors.torch import load_file

    directory = download_snapshot(name, "config.json", "model.safetensors")
    config = json.loads((directory / "config.json").read_bytes())
    require(config.get("architectures") == ["Chronos2Model"], f"{name} is not a Chronos-2 model")
    chronos_config, weights = config["chronos_config"], load_file(directory / "model.safetensors")
    weights["separator"] = weights.pop("shared.weight")[config["reg_token_id"]]
    sizes = {"width": "d_model", "depth": "num_layers", "heads": "num_heads", "hidden": "d_ff"}
    settings = {argument: config[key] for argument, key in sizes.items()} | {"quantiles": chronos_config["quantiles"]}
    patch = chronos_config["input_patch_size"]
    with torch.device("meta"):
        network = Chronos2(
            chronos_config["context_length"], chronos_config["max_output_patches"] * patch, patch, **settings
        )
    load_renamed_weights(network, weights, WEIGHT_NAME_PATTERNS)
    return network

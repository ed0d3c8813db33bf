"""Restormer's sublayers (Zamir et al., 2022), whose projections end in a depthwise convolution over `Context.grid`."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.kernels import disable_autocast, to_compute_dtype
from tsformer_core.layers import Linear


class LocalProjection(nn.Module):
    """A linear layer, and then a 3 x 3 convolution of each channel."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.pointwise = Linear(input_dim, output_dim, bias=False)
        self.depthwise = nn.Conv2d(output_dim, output_dim, 3, padding=1, groups=output_dim, bias=False)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        """(B, T, D) tokens in row order are a channels-last image, so no step copies them."""
        assert context.grid is not None, "a convolutional sublayer needs Context.grid"
        image = self.pointwise(x).unflatten(1, context.grid).permute(0, 3, 1, 2)
        return self.depthwise(image).permute(0, 2, 3, 1).flatten(1, 2)


class ChannelAttention(nn.Module):
    """Each channel attends to the channels of its head, by their cosine similarity over all tokens.

    Its cost is linear in the token count.
    """

    def __init__(self, embed_dim: int, num_heads: int) -> None:
        super().__init__()
        require(embed_dim % num_heads == 0, f"embed_dim={embed_dim} must be a multiple of num_heads={num_heads}")
        self.query_key = LocalProjection(embed_dim, 2 * embed_dim)
        self.value = LocalProjection(embed_dim, embed_dim)
        self.out = Linear(embed_dim, embed_dim, bias=False)
        self.temperature = nn.Parameter(torch.ones(num_heads))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x, embed_dim = to_compute_dtype(x), x.size(2)
        query_key, value = self.query_key(x, context), self.value(x, context)
        with disable_autocast(x.device):
            # One Gram matrix holds the scores and the norms of all heads, with no transposed copy of the tokens.
            query_key = query_key.float() if query_key.dtype == torch.float16 else query_key  # the sums overflow fp16
            gram = (query_key.mT @ query_key).to(self.temperature.dtype)
            query_scale, key_scale = gram.diagonal(dim1=1, dim2=2).clamp(min=1e-12).rsqrt().chunk(2, 1)
            head_dim = embed_dim // len(self.temperature)
            heads = torch.arange(embed_dim, device=x.device) // head_dim
            query_scale = query_scale * self.temperature.repeat_interleave(head_dim)
            scores = gram[:, :embed_dim, embed_dim:] * query_scale[..., None]
            weights = (scores * key_scale[:, None]).masked_fill(heads[:, None] != heads, -math.inf).softmax(2)
        return self.out(value @ weights.mT.to(value.dtype))


class GatedConvFeedForward(nn.Module):
    """down(gelu(gate(x)) * up(x)), where `gate` and `up` also see the eight neighbors of each token."""

    def __init__(self, embed_dim: int, intermediate_size: int) -> None:
        super().__init__()
        self.gate = LocalProjection(embed_dim, intermediate_size)
        self.up = LocalProjection(embed_dim, intermediate_size)
        self.down = Linear(intermediate_size, embed_dim, bias=False)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = to_compute_dtype(x)
        return self.down(F.gelu(self.gate(x, context)) * self.up(x, context))

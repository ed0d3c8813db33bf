"""The Conformer (Gulati et al., 2020), with rotary positions, and LayerNorm in its convolution module."""

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.audio.models.encoder import AudioEncoder, ConvolutionStem
from tsformer.audio.models.features import SAMPLE_RATE, compute_log_mel, mask_spectrogram
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import EMPTY, Context
from tsformer_core.encodings import rotary
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.stacks import Stack


class HalfStepFeedForward(FeedForward):
    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        return super().forward(x) / 2


class ConvolutionModule(nn.Module):
    """A gated pointwise layer, a depthwise convolution over time, and a second pointwise layer."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.up = Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (1, kernel_size), padding=(0, kernel_size // 2), groups=width)
        self.norm = nn.LayerNorm(width)
        self.down = Linear(width, width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = F.glu(self.up(x))
        x = x if context.mask.real is None else x * context.mask.real[..., None]
        # As a 2-D convolution with its channels last, it needs no transposed copy.
        x = self.depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return self.down(F.silu(self.norm(x.float())))


class ConformerBlock(Block):
    def __init__(self, width: int, heads: int, hidden: int, kernel_size: int, dropout: float) -> None:
        first, last = (HalfStepFeedForward(width, hidden, F.silu) for _ in range(2))
        super().__init__(
            width, first, Attention(width, heads), ConvolutionModule(width, kernel_size), last, dropout=dropout
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        return self.norm(super().forward(x, context))


class Conformer(AudioEncoder):
    """Blocks of attention and convolution between two half-step feed-forwards. The defaults are Conformer-S.

    Args:
        width: The embedding dimension.
        depth: The number of blocks.
        heads: Attention heads.
        hidden: The intermediate size of the feed-forwards. By default, four times `width`.
        kernel_size: The span of the depthwise convolution, which must be odd.
        subsampling: Spectrogram frames in a token: 2, 4 or 8. A frame is 10 ms.
        mel_bins: The bins of the spectrogram.
        max_seconds: A longer recording is transcribed in segments. Set it to the duration of the longer training clips.
        dropout: The dropout rate of each sublayer's output.
        spec_augment: In training, the maximum fraction of the bins in each of SpecAugment's two masks.
    """

    def __init__(
        self,
        width: int = 144,
        depth: int = 16,
        heads: int = 4,
        hidden: int | None = None,
        kernel_size: int = 31,
        subsampling: int = 4,
        mel_bins: int = 80,
        max_seconds: float = 20.0,
        dropout: float = 0.1,
        spec_augment: float = 0.15,
    ) -> None:
        super().__init__()
        require(kernel_size % 2, f"kernel_size must be odd, not {kernel_size}")
        require(subsampling in (2, 4, 8), f"subsampling must be 2, 4 or 8, not {subsampling}")
        require(max_seconds >= 1, f"max_seconds must be at least 1, not {max_seconds}")
        self.width, self.head_dim, self.mel_bins, self.spec_augment = width, width // heads, mel_bins, spec_augment
        self.max_length = round(max_seconds * SAMPLE_RATE)
        self.stem = ConvolutionStem(mel_bins, width, strides=(2,) * (subsampling.bit_length() - 1))
        self.stem_norm = nn.LayerNorm(width)
        self.stack = Stack(
            ConformerBlock(width, heads, hidden or 4 * width, kernel_size, dropout) for _ in range(depth)
        )

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        features, mask = compute_log_mel(waveforms, lengths, self.mel_bins)
        x, mask = self.stem(mask_spectrogram(features, self.spec_augment) if self.training else features, mask)
        context = Context(Mask(real=mask), rotation=rotary(x.size(1), self.head_dim, device=x.device))
        return self.stack(self.stem_norm(x), context), mask

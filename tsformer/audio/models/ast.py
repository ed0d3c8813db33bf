"""The Audio Spectrogram Transformer (Gong et al., 2021)."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.audio.models.encoder import AudioEncoder
from tsformer.audio.models.features import HOP_LENGTH, compute_filter_bank, create_length_mask, mask_spectrogram
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import LearnedPositions
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear, initialize_linear_layers
from tsformer_core.masks import Mask
from tsformer_core.stacks import Stack

CLASS_TOKEN_COUNT = 2


class AST(AudioEncoder):
    """A ViT on overlapping patches of a spectrogram. It runs on the clip's own length, and returns its class tokens.

    Args:
        width: The embedding dimension.
        depth: The number of blocks.
        heads: Attention heads.
        hidden: The intermediate size of the feed-forward. By default, four times `width`.
        mel_bins: The bins of the spectrogram.
        max_frames: The maximum frame count, at 100 per second.
        patch: The side of a patch.
        stride: The distance between patches.
        mean: The mean of the log energies. The default is AudioSet's.
        std: Their standard deviation.
        eps: The epsilon of the norms.
        spec_augment: In training, the maximum fraction of the bins in each of SpecAugment's two masks.
    """

    def __init__(
        self,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        hidden: int | None = None,
        mel_bins: int = 128,
        max_frames: int = 1024,
        patch: int = 16,
        stride: int = 10,
        mean: float = -4.2677393,
        std: float = 4.5689974,
        eps: float = 1e-6,
        spec_augment: float = 0.1,
    ) -> None:
        super().__init__()
        self.width, self.mel_bins, self.patch, self.stride = width, mel_bins, patch, stride
        self.mean, self.std, self.spec_augment, self.max_frames = mean, std, spec_augment, max_frames
        self.max_length, norm = max_frames * HOP_LENGTH, partial(nn.LayerNorm, eps=eps)
        self.embed = Linear(patch * patch, width)
        self.positions = LearnedPositions(tuple((size - patch) // stride + 1 for size in (mel_bins, max_frames)), width)
        self.class_tokens = nn.Parameter(0.02 * torch.randn(CLASS_TOKEN_COUNT, width))
        blocks = (
            Block(width, Attention(width, heads), FeedForward(width, hidden or 4 * width), norm=norm)
            for _ in range(depth)
        )
        self.stack = Stack(blocks, norm(width))
        initialize_linear_layers(self)

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, None]:
        lengths = torch.full_like(waveforms[:, 0], waveforms.size(1), dtype=torch.long) if lengths is None else lengths
        features, frame_counts = compute_filter_bank(waveforms, lengths, self.mel_bins)
        features = (F.pad(features, (0, self.patch))[..., : self.max_frames] - self.mean) / (2 * self.std)
        features = mask_spectrogram(features, self.spec_augment) if self.training else features
        grid = self.embed(features.unfold(1, self.patch, self.stride).unfold(2, self.patch, self.stride).flatten(3))
        patches = (grid + self.positions.table[:, : grid.size(2)]).flatten(1, 2)
        mask = create_length_mask((frame_counts - 1) // self.stride + 1, grid.size(2)).repeat(1, grid.size(1))
        x = torch.cat([patches, self.class_tokens.expand(len(patches), -1, -1)], 1)
        context = Context(Mask(real=F.pad(mask, (0, CLASS_TOKEN_COUNT), value=True)), tail=CLASS_TOKEN_COUNT)
        return self.stack(x, context), None

"""Whisper (Radford et al., 2023)."""

import torch
from torch import Tensor, nn

from tsformer.audio.models.encoder import AudioEncoder, ConvolutionStem
from tsformer.audio.models.features import HOP_LENGTH, compute_log_mel, mask_spectrogram
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import LearnedPositions
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Embedding
from tsformer_core.masks import Mask
from tsformer_core.network import Network, Part, collect_stages
from tsformer_core.stacks import Stack
from tsformer_core.stages import align_stages


class WhisperEncoder(AudioEncoder):
    """Two convolutions and a stack of blocks, at 50 tokens per second. It runs on the clip's own length.

    Args:
        width: The embedding dimension.
        depth: The number of blocks.
        heads: Attention heads.
        hidden: The intermediate size of the feed-forward. By default, four times `width`.
        mel_bins: The bins of the spectrogram.
        max_positions: The maximum token count.
        spec_augment: In training, the maximum fraction of the bins in each of SpecAugment's two masks.
    """

    def __init__(
        self,
        width: int = 384,
        depth: int = 4,
        heads: int = 6,
        hidden: int | None = None,
        mel_bins: int = 80,
        max_positions: int = 1500,
        spec_augment: float = 0.1,
    ) -> None:
        super().__init__()
        self.width, self.mel_bins, self.spec_augment = width, mel_bins, spec_augment
        self.max_length = 2 * HOP_LENGTH * max_positions
        self.stem = ConvolutionStem(mel_bins, width, strides=(1, 2))
        self.positions = LearnedPositions((max_positions,), width)
        blocks = (Block(width, Attention(width, heads), FeedForward(width, hidden or 4 * width)) for _ in range(depth))
        self.stack = Stack(blocks, nn.LayerNorm(width))

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        features, mask = compute_log_mel(waveforms, lengths, self.mel_bins)
        x, mask = self.stem(mask_spectrogram(features, self.spec_augment) if self.training else features, mask)
        return self.stack(x + self.positions.table[: x.size(1)], Context(Mask(real=mask))), mask


class Whisper(Network):
    """An encoder of 30 seconds of audio, and a decoder of text.

    Args:
        encoder: The audio encoder.
        tokens: The vocabulary size.
        longest: The decoder's maximum sequence length.
        depth: The decoder's blocks.
        heads: Its attention heads.
        hidden: The intermediate size of its feed-forward. By default, four times the encoder's width.
    """

    def __init__(
        self,
        encoder: WhisperEncoder,
        tokens: int = 51_865,
        longest: int = 448,
        depth: int = 4,
        heads: int = 6,
        hidden: int | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.max_length, width = encoder, longest, encoder.width
        self.embed = Embedding(tokens, width)
        self.positions = LearnedPositions((longest,), width)
        blocks = (
            Block(
                width,
                Attention(width, heads),
                Attention(width, heads, cross=True),
                FeedForward(width, hidden or 4 * width),
            )
            for _ in range(depth)
        )
        self.stack = Stack(blocks, nn.LayerNorm(width))

    def forward(self, waveforms: Tensor, tokens: Tensor) -> Tensor:
        """(B, T, K) logits of the token after each of `tokens`."""
        return self.compute_logits(self.decode_embeddings(self.embed_tokens(tokens), None, self.encode(waveforms)))

    def encode(self, waveforms: Tensor) -> Context:
        """The decoder was trained on whole windows, so `waveforms` are padded with silence."""
        padded = nn.functional.pad(waveforms, (0, self.encoder.max_length - waveforms.size(1)))
        # On a CPU, the activations of one window stay in the cache.
        windows = padded.split(1 if padded.is_cpu else len(padded))
        return Context(Mask(causal=True), memory=torch.cat([self.encoder(window)[0] for window in windows]))

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.embed(tokens).float()

    def decode_embeddings(self, x: Tensor, attention_mask: Tensor | None, context: Context) -> Tensor:
        """Every prompt has the same length, so there is no `attention_mask`."""
        start, stop = (offset + (context.cache.length if context.cache else 0) for offset in (0, x.size(1)))
        x = self.stack(x + self.positions.table[start:stop], context)
        if context.cache:
            context.cache.length = stop
        return x

    def compute_logits(self, x: Tensor) -> Tensor:
        return self.embed.compute_logits(x)

    def get_head_modules(self) -> list[Part]:
        return [self.stack.norm]

    def get_stages(self) -> list[list[Part]]:
        return align_stages(self.encoder.get_stages(), collect_stages(self.stack))

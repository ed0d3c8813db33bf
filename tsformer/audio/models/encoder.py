"""The interface of the audio encoders, and the two heads that any of them can have."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.layers import Linear, pool_mean
from tsformer_core.network import Network


class AudioEncoder(Network):
    """From waveforms to tokens. The tokens of a clip do not depend on its padding.

    Attributes:
        width: The embedding dimension.
        max_length: The maximum sample count of a waveform.
    """

    width: int
    max_length: int

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Return (B, T, D) tokens and their attention mask, for (B, N) waveforms at 16 kHz with (B,) `lengths`."""
        raise NotImplementedError


class AudioClassifier(Network):
    """An encoder, the mean of its tokens, and a linear head.

    Args:
        encoder: Any audio encoder.
        classes: The number of classes.
    """

    def __init__(self, encoder: AudioEncoder, classes: int = 2) -> None:
        super().__init__()
        self.encoder = encoder
        self.reset_head(classes)

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, K) logits."""
        return self.head(pool_mean(*self.encoder(waveforms, lengths)))

    def reset_head(self, classes: int) -> None:
        self.head = Linear(self.encoder.width, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.update_config(classes=classes)


class CTCModel(Network):
    """An encoder with a head for connectionist temporal classification (Graves et al., 2006).

    Args:
        encoder: An audio encoder whose tokens are in the order of time.
        tokens: The vocabulary size, without the blank, which is the last output.
    """

    def __init__(self, encoder: AudioEncoder, tokens: int = 512) -> None:
        super().__init__()
        self.encoder = encoder
        self.reset_head(tokens)

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """(B, T, K) logits, and their attention mask."""
        x, attention_mask = self.encoder(waveforms, lengths)
        return self.head(x), attention_mask

    def reset_head(self, vocab_size: int) -> None:
        self.head, self.blank_index = Linear(self.encoder.width, vocab_size + 1), vocab_size
        self.update_config(tokens=vocab_size)

    def decode_greedily(self, logits: Tensor, attention_mask: Tensor | None) -> list[Sequence[int]]:
        """Take the most probable output of each frame, merge repeats, and drop blanks."""
        paths = logits.argmax(2) if attention_mask is None else logits.argmax(2).where(attention_mask, self.blank_index)
        return [[token for token in path.unique_consecutive().tolist() if token != self.blank_index] for path in paths]


class ConvolutionStem(nn.Module):
    """Convolutions over time with a kernel of 3, each followed by a GELU. As matrix products, they use our kernels."""

    def __init__(self, bin_count: int, width: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = strides
        self.layers = nn.ModuleList(Linear(3 * (width if index else bin_count), width) for index in range(len(strides)))

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """(B, C, F) features to (B, T, D) tokens, with their masks."""
        x = features.mT
        for layer, stride in zip(self.layers, self.strides, strict=True):
            x = F.gelu(layer(F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2)))
            if mask is not None:
                mask = mask[:, ::stride]
                x = x * mask[..., None]
        return x.float(), mask

"""What the text networks share: their arguments, their embeddings, and a stack with a position scheme."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from torch import Tensor, nn

from tsformer.text.models import positions as schemes
from tsformer.text.models.positions import PositionName
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.feedforward import FEED_FORWARDS, FeedForwardName
from tsformer_core.generation import Prompt
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.layers import Dropout, Embedding
from tsformer_core.masks import Mask
from tsformer_core.network import Network, Part
from tsformer_core.norms import NORMS, NormName
from tsformer_core.stacks import Stack


class Tower(nn.Module):
    """Applies a position scheme to token embeddings, and runs them through a stack with one kind of mask."""

    def __init__(self, positions: nn.Module, entry: nn.Module, stack: Stack, mask: Mask) -> None:
        super().__init__()
        self.positions, self.entry, self.stack, self.mask = positions, entry, stack, mask

    def forward(self, x: Tensor, attention_mask: Tensor | None, context: Context) -> Tensor:
        """(B, T, D) tokens that follow those in `context.cache`. The (B, S) `attention_mask` spans both."""
        key_count = x.size(1) + (context.cache.length if context.cache else 0)
        x, context = self.positions(x, replace(context, mask=replace(self.mask, real=attention_mask)), key_count)
        x = self.stack(self.entry(x), context)
        if context.cache:
            context.cache.length = key_count
        return x


class TextNetwork(Network):
    """The base of the text networks.

    Args:
        tokens: The vocabulary size. A tokenizer that is trained for the network has at most this many tokens.
        longest: The maximum sequence length.
        width: The embedding dimension.
        depth: Blocks in each stack.
        heads: Attention heads.
        kv_heads: Key-value heads, if fewer.
        head_width: The dimension of each head. By default, `width / heads`.
        hidden: The intermediate size of the feed-forward. By default, four times `width`.
        feed_forward: The kind of feed-forward.
        positions: The position scheme. `relative` is T5's.
        rotary_base: The base of RoPE's wavelengths.
        window: A sliding window: mask keys that are this many blocks away, or more. By default a block is one token.
        norm: The kind of norm.
        eps: Its epsilon.
        pre_norm: Normalize before each sublayer. The original Transformer and BERT normalize after it.
        bias: Whether the linear layers have biases.
        dropout: The dropout rate of the embeddings and of each sublayer's output.
        tied: Tie the output projection to the token embedding.
        input_scale: The factor of the embeddings. The original Transformer's is the square root of `width`.
        output_scale: The factor of the logits.
        attention_scale: The factor of the attention scores. By default, `head_width ** -0.5`.
        rotary_scaling: Linear or Llama 3 scaling of RoPE, with the numeric keys of transformers' `rope_scaling`.

    Attributes:
        vocabulary: The tokenizer that belongs to the weights, once there is one.
    """

    input_template: ClassVar[str]  # the special tokens that a new tokenizer adds around an input, $A

    def __init__(
        self,
        tokens: int = 8000,
        longest: int = 512,
        width: int = 256,
        depth: int = 4,
        heads: int = 4,
        kv_heads: int | None = None,
        head_width: int | None = None,
        hidden: int | None = None,
        feed_forward: FeedForwardName = "gelu",
        positions: PositionName = "rotary",
        rotary_base: float = 10_000.0,
        window: int | None = None,
        norm: NormName = "layer",
        eps: float = 1e-5,
        pre_norm: bool = True,
        bias: bool = True,
        dropout: float = 0.1,
        tied: bool = True,
        input_scale: float = 1.0,
        output_scale: float = 1.0,
        attention_scale: float | None = None,
        rotary_scaling: dict[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.max_length, self.width, self.depth, self.heads, self.window = longest, width, depth, heads, window
        self.position_scheme, self.pre_norm, self.dropout = positions, pre_norm, dropout
        self.input_scale, self.output_scale = input_scale, output_scale
        self.build_rotary = partial(schemes.Rotary, head_width or width // heads, rotary_base, rotary_scaling)
        self.build_norm: Callable[[], nn.Module] = partial(NORMS[norm], width, eps=eps)  # type: ignore[call-arg]
        self.build_attention = partial(Attention, width, heads, kv_heads, head_width, bias=bias, scale=attention_scale)
        self.build_feed_forward = partial(FEED_FORWARDS[feed_forward], width, hidden or 4 * width, bias=bias)
        self.embed = self._build_embedding(tokens)
        self.unembed = None if tied else self._build_embedding(tokens)
        self.vocabulary: Vocabulary | None = None

    def build_tower(
        self, mask: Mask, cross: bool = False, embedding_norm: bool = False, depth: int | None = None
    ) -> Tower:
        blocks = (
            Block(
                self.width,
                self.build_attention(),
                *([self.build_attention(cross=True)] if cross else []),
                self.build_feed_forward(),
                norm=lambda _: self.build_norm(),
                pre_norm=self.pre_norm,
                dropout=self.dropout,
            )
            for _ in range(depth or self.depth)
        )
        positions: dict[PositionName, Callable[[], nn.Module]] = {
            "sinusoidal": schemes.Sinusoidal,
            "learned": partial(schemes.Learned, (self.max_length,), self.width),
            "rotary": self.build_rotary,
            "alibi": partial(schemes.ALiBi, self.heads),
            "relative": partial(schemes.Relative, self.heads, mask.causal),
            "none": schemes.NoPositions,
        }
        entry = nn.Sequential(self.build_norm() if embedding_norm else nn.Identity(), Dropout(self.dropout))
        stack = Stack(blocks, self.build_norm() if self.pre_norm else None)
        return Tower(positions[self.position_scheme](), entry, stack, replace(mask, window=self.window))

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """(B, T) to (B, T, D). The residual stream is fp32, whatever the dtype of the embedding."""
        return self.embed(tokens).float() * self.input_scale

    def compute_logits(self, x: Tensor) -> Tensor:
        """(..., D) to (..., K) logits over the vocabulary."""
        return (self.unembed or self.embed).compute_logits(x * self.output_scale)

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Replace the tokenizer, and initialize embeddings of its size."""
        self.vocabulary, vocab_size = vocabulary, len(vocabulary)
        self.update_config(tokens=vocab_size)
        self.embed, self.unembed = self._build_embedding(vocab_size), self.unembed and self._build_embedding(vocab_size)

    def _build_embedding(self, vocab_size: int) -> Embedding:
        embedding = Embedding(vocab_size, self.width)
        nn.init.normal_(embedding.weight, std=self.width**-0.5)
        return embedding


class GenerativeNetwork(TextNetwork):
    """A network with an autoregressive decoder."""

    decoder: Tower

    def get_head_modules(self) -> list[Part]:
        """The last norm, and the output projection unless it is tied."""
        return [self.decoder.stack.norm] if self.unembed is None else [self.decoder.stack.norm, self.unembed]

    def prepare_prompt(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Prompt:
        """Return what decoding starts from, for (B, T) inputs that are padded on the left."""
        raise NotImplementedError

    def decode(self, tokens: Tensor, attention_mask: Tensor | None, context: Context) -> Tensor:
        """Return (B, T, D) hidden states, from which `compute_logits` predicts the token after each."""
        return self.decoder(self.embed_tokens(tokens), attention_mask, context)

    def decode_embeddings(self, x: Tensor, attention_mask: Tensor | None, context: Context) -> Tensor:
        return self.decoder(x, attention_mask, context)

"""Decoder-only, encoder-decoder and encoder-only. Each takes (B, T) tokens and an `attention_mask`."""

from typing import Any

import torch
from torch import Tensor, nn

from tsformer.text.models.parts import GenerativeNetwork, TextNetwork
from tsformer_core.context import EMPTY, Context
from tsformer_core.generation import Prompt
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.layers import Linear, pool_mean
from tsformer_core.masks import Mask
from tsformer_core.network import Part, collect_stages
from tsformer_core.stages import align_stages


class Decoder(GenerativeNetwork):
    """A causal language model, such as GPT-2 and LLaMA."""

    input_template = "[START] $A"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decoder = self.build_tower(Mask(causal=True))

    def forward(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """(B, T, K) logits."""
        return self.compute_logits(self.decode(tokens, attention_mask, EMPTY))

    def prepare_prompt(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Prompt:
        return Prompt(self, tokens, attention_mask)


class EncoderDecoder(GenerativeNetwork):
    """The Transformer of Vaswani et al. (2017), T5 and BART.

    Args:
        decoder_depth: Blocks in the decoder, if not `depth`.
        embedding_norm: Normalize the embeddings of both stacks, as BART does.
    """

    input_template = "$A [END]"

    def __init__(self, decoder_depth: int | None = None, embedding_norm: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = self.build_tower(Mask(), embedding_norm=embedding_norm)
        self.decoder = self.build_tower(Mask(causal=True), True, embedding_norm, decoder_depth)

    def forward(self, source: Tensor, attention_mask: Tensor | None, target: Tensor) -> Tensor:
        """(B, T, K) logits of the token after each of `target`, which is padded on the right."""
        return self.compute_logits(self.decode(target, None, self.encode(source, attention_mask)))

    def get_stages(self) -> list[list[Part]]:
        return align_stages(collect_stages(self.encoder), collect_stages(self.decoder))

    def encode(self, source: Tensor, attention_mask: Tensor | None) -> Context:
        memory = self.encoder(self.embed_tokens(source), attention_mask, EMPTY)
        return Context(memory=memory, memory_mask=Mask(real=attention_mask))

    def prepare_prompt(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Prompt:
        bos_token_id = self.vocabulary.bos_token_id if self.vocabulary else 0
        return Prompt(
            self, tokens.new_full((len(tokens), 1), bos_token_id or 0), None, self.encode(tokens, attention_mask)
        )


class Encoder(TextNetwork):
    """A bidirectional encoder, such as BERT and RoBERTa: a masked language model or, with `classes`, a classifier.

    Args:
        classes: The class names.
        block: The tokens in a block of `window`, which makes attention block-sparse.
        anchors: This many first tokens are global: the window does not apply to them.
        classify_tokens: Classify each token, not the whole text.
    """

    input_template = "[START] $A [END]"

    def __init__(
        self,
        classes: tuple[str, ...] = (),
        block: int = 1,
        anchors: int = 1,
        classify_tokens: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.encoder = self.build_tower(Mask(block=block, anchors=anchors), embedding_norm=True)
        self.set_classes(classes, classify_tokens)

    def forward(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Logits: (B, T, K) over the vocabulary or the token classes, or (B, K) over the text classes."""
        x = self.encode(tokens, attention_mask)
        if not self.classes:
            return self.compute_logits(x)
        return self.head(x if self.classify_tokens else pool_mean(x, attention_mask))

    def encode(self, tokens: Tensor, attention_mask: Tensor | None) -> Tensor:
        """(B, T, D)."""
        return self.encoder(self.embed_tokens(tokens), attention_mask, EMPTY)

    def compute_logits(self, x: Tensor) -> Tensor:
        assert self.token_bias is not None, "a classifier has no language modeling head"
        return super().compute_logits(self.head(x)) + self.token_bias

    def get_head_modules(self) -> list[Part]:
        parts = [self.head] if self.classes else [self.head, self.token_bias, self.unembed]
        return [part for part in parts if part is not None]

    def set_classes(self, classes: tuple[str, ...], classify_tokens: bool = False) -> None:
        """Initialize a head for these classes or, with none, for masked language modeling."""
        self.classes, self.classify_tokens = tuple(classes), classify_tokens
        self.update_config(classes=self.classes, classify_tokens=classify_tokens)
        transform = nn.Sequential(Linear(self.width, self.width), nn.GELU(), self.build_norm())
        self.head = Linear(self.width, len(classes)) if classes else transform
        self.token_bias = None if classes else nn.Parameter(torch.zeros(self.embed.num_embeddings))

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        super().set_vocabulary(vocabulary)
        self.set_classes(self.classes, self.classify_tokens)

"""From logits to the distribution of the next token."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tsformer_core import kernels
from tsformer_core.errors import require


@dataclass(frozen=True)
class Constraints:
    """Tokens that a pretrained model must not generate. Lengths count the decoder's prompt.

    Attributes:
        suppressed_tokens: Never generated.
        delayed_tokens: Not generated before the sequence has `min_length` tokens.
        min_length: See `delayed_tokens`.
        forced_second_token: Always follows the start token.
        no_repeat_ngram_size: No n-gram of this size occurs twice. 0 disables the rule.
    """

    suppressed_tokens: Sequence[int] = ()
    delayed_tokens: Sequence[int] = ()
    min_length: int = 0
    forced_second_token: int | None = None
    no_repeat_ngram_size: int = 0

    def apply(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """Return (B, K) `scores` with -inf for what may not follow the (B, S) `tokens`."""
        length, size = tokens.size(1), self.no_repeat_ngram_size
        if length == 1 and self.forced_second_token is not None:
            scores = torch.full_like(scores, -torch.inf)
            scores[:, self.forced_second_token] = 0
            return scores
        if 0 < size <= length:
            ngrams = tokens.unfold(1, size, 1)
            is_repeat = (ngrams[..., :-1] == tokens[:, None, length - size + 1 :]).all(2)
            scores = scores.scatter_add(1, ngrams[..., -1], torch.where(is_repeat, -torch.inf, 0).to(scores))
        banned = (*self.suppressed_tokens, *(self.delayed_tokens if length < self.min_length else ()))
        return scores.index_fill(1, kernels.get_constant(banned, tokens), -torch.inf) if banned else scores


@dataclass(frozen=True)
class Sampling:
    """How the next token is selected.

    Args:
        temperature: Divides the logits. 0 is greedy decoding.
        top_k: Sample only from this many most probable tokens.
        top_p: Sample only from the smallest set of most probable tokens that has this total probability.
        repetition_penalty: Above 1, lowers the scores of tokens that are already in the text (Keskar et al., 2019).
        constraints: The model's own restrictions, which its predictor sets.
    """

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    constraints: Constraints = field(default_factory=Constraints)

    def __post_init__(self) -> None:
        require(self.temperature >= 0, "--temperature must not be negative")
        require(self.top_k is None or self.top_k >= 1, "--top-k must be at least 1")
        require(0 < self.top_p <= 1, "--top-p must be above 0, and at most 1")
        require(self.repetition_penalty > 0, "--repetition-penalty must be above 0")
        is_truncated = self.top_k is not None or self.top_p < 1
        require(self.temperature or not is_truncated, "--top-k and --top-p need a --temperature above 0")

    def adjust_scores(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """Apply the repetition penalty and the constraints to the (B, K) scores of what follows (B, S) `tokens`."""
        if (penalty := self.repetition_penalty) != 1:
            repeated = scores.gather(1, tokens)
            scores = scores.scatter(1, tokens, torch.where(repeated > 0, repeated / penalty, repeated * penalty))
        return self.constraints.apply(scores, tokens)

    def compute_probabilities(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """Return the (B, K) distribution of the next token, which is one-hot in greedy decoding."""
        logits = self.adjust_scores(logits, tokens)
        if not self.temperature:
            return torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)
        if self.top_k is not None and self.top_k < logits.size(1):
            logits = logits.masked_fill(logits < logits.topk(self.top_k).values[:, -1:], -torch.inf)
        probabilities = ((logits - logits.amax(1, keepdim=True)) / self.temperature).softmax(1)
        if self.top_p < 1:
            ranked, order = probabilities.sort(descending=True)
            probabilities = probabilities.scatter(1, order, ranked * (ranked.cumsum(1) - ranked < self.top_p))
        return probabilities / probabilities.sum(1, keepdim=True)

    def draw_tokens(self, probabilities: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return (B, 1) tokens."""
        if not self.temperature:
            return probabilities.argmax(1, keepdim=True)
        # torch.multinomial draws a random number for every token of the vocabulary.
        totals = probabilities.double().cumsum(1)
        uniform = torch.rand(len(totals), 1, generator=generator, device=totals.device, dtype=totals.dtype)
        return torch.searchsorted(totals, uniform * totals[:, -1:], right=True)


GREEDY = Sampling()

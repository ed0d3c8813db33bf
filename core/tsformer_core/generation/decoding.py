"""Sampling, speculative sampling and beam search, with a KV cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.cache import Cache
from tsformer_core.context import EMPTY, Context
from tsformer_core.errors import require
from tsformer_core.generation.sampling import Sampling

MAX_BEAM_COUNT = 64


class Autoregressive(Protocol):
    """What decoding needs of a network."""

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """(B, T) to (B, T, D)."""

    def decode_embeddings(self, x: Tensor, attention_mask: Tensor | None, context: Context) -> Tensor:
        """Run the decoder on (B, T, D) embeddings that follow those in `context.cache`, and advance the cache."""

    def compute_logits(self, x: Tensor) -> Tensor:
        """(..., D) to (..., K)."""


class Prompt(NamedTuple):
    """The start of the decoder's sequence, and what it attends to.

    Attributes:
        network: The model that continues it.
        tokens: (B, T), padded on the left.
        attention_mask: (B, T), false for padding. None if there is none.
        context: Holds an encoder's output as its memory.
        embeddings: (B, T, D), which replace those of `tokens`, as when the prompt holds an image.
    """

    network: Autoregressive
    tokens: Tensor
    attention_mask: Tensor | None = None
    context: Context = EMPTY
    embeddings: Tensor | None = None


class DecodeState:
    """The KV cache of a batch of prompts, each repeated `copy_count` times, with capacity for `max_tokens` more.

    Attributes:
        prompt_tokens: (B, T). Padding repeats a real token, so that a repetition penalty may count it.
    """

    def __init__(self, prompt: Prompt, max_tokens: int, copy_count: int = 1) -> None:
        def repeat_rows(rows: Tensor | None) -> Tensor | None:
            return None if rows is None else rows.repeat_interleave(copy_count, 0)

        self.network, tokens, mask, context, embeddings = prompt
        self.cache, self.embeddings = Cache(tokens.size(1) + max_tokens), repeat_rows(embeddings)
        tokens = tokens if mask is None else tokens.where(mask, tokens[:, -1:])
        self.prompt_tokens = tokens.repeat_interleave(copy_count, 0)
        self.attention_mask = repeat_rows(None if mask is None else F.pad(mask, (0, max_tokens), value=True))
        memory_mask = replace(context.memory_mask, real=repeat_rows(context.memory_mask.real))
        self.context = replace(context, cache=self.cache, memory=repeat_rows(context.memory), memory_mask=memory_mask)

    def compute_logits(self, tokens: Tensor, tokens_to_keep: int = 1) -> Tensor:
        """Return the (B, tokens_to_keep, K) logits of the last tokens. Earlier tokens must match the cached ones."""
        start = self.cache.length = min(self.cache.length, tokens.size(1) - tokens_to_keep)
        mask = None if self.attention_mask is None else self.attention_mask[:, : tokens.size(1)]
        x = self.network.embed_tokens(tokens[:, start:])
        if self.embeddings is not None and start < self.embeddings.size(1):
            x[:, : self.embeddings.size(1) - start] = self.embeddings[:, start:]
        context = self.context if x.size(1) == tokens_to_keep else replace(self.context, tail=tokens_to_keep)
        return validate_logits(self.network.compute_logits(self.network.decode_embeddings(x, mask, context)))


def validate_logits(logits: Tensor) -> Tensor:
    """Return `logits` in fp32. An argmax over NaN would silently select token 0."""
    logits = logits.float()
    require(logits.sum().isfinite(), "the model's logits are not finite: if the precision is 16-mixed, use 32-true")
    return logits


def sample_tokens(
    prompt: Prompt,
    max_tokens: int,
    eos_token_ids: Sequence[int],
    sampling: Sampling,
    generator: torch.Generator | None = None,
) -> Iterator[Tensor]:
    """Yield (B,) tokens, until every row has had one of `eos_token_ids`."""
    state, eos_tokens = DecodeState(prompt, max_tokens), prompt.tokens.new_tensor(eos_token_ids)
    tokens, is_finished = state.prompt_tokens, torch.zeros_like(prompt.tokens[:, 0], dtype=torch.bool)
    for _ in range(max_tokens):
        token = sampling.draw_tokens(
            sampling.compute_probabilities(state.compute_logits(tokens)[:, 0], tokens), generator
        )
        yield token[:, 0]
        tokens, is_finished = torch.cat([tokens, token], 1), is_finished | (token == eos_tokens).any(1)
        if is_finished.all():
            return


def sample_speculatively(
    prompt: Prompt,
    draft_prompt: Prompt,
    max_tokens: int,
    eos_token_ids: Sequence[int],
    sampling: Sampling,
    generator: torch.Generator | None = None,
    lookahead: int = 4,
) -> Iterator[Tensor]:
    """`sample_tokens` for one prompt. A draft model proposes `lookahead` tokens, which one pass verifies.

    The tokens have exactly the distribution of `prompt.network` (Leviathan et al., 2023).
    """
    state, draft_state = DecodeState(prompt, max_tokens), DecodeState(draft_prompt, max_tokens)
    tokens, max_length = state.prompt_tokens, state.prompt_tokens.size(1) + max_tokens
    while (verified_count := tokens.size(1)) < max_length:
        proposals = []
        for _ in range(min(lookahead, max_length - verified_count - 1)):
            proposals.append(sampling.compute_probabilities(draft_state.compute_logits(tokens)[:, 0], tokens))
            tokens = torch.cat([tokens, sampling.draw_tokens(proposals[-1], generator)], 1)
        logits = state.compute_logits(tokens, len(proposals) + 1)
        for step, proposal in enumerate([*proposals, None]):
            probabilities = sampling.compute_probabilities(logits[:, step], tokens[:, : verified_count + step])
            if proposal is None:
                break
            token = tokens[0, verified_count + step]
            if (
                torch.rand((), generator=generator, device=tokens.device) * proposal[0, token]
                >= probabilities[0, token]
            ):
                probabilities = (probabilities - proposal).clamp(min=0)
                break
        tokens = torch.cat([tokens[:, : verified_count + step], sampling.draw_tokens(probabilities, generator)], 1)
        for token in tokens[:, verified_count:].unbind(1):
            yield token
            if token.item() in eos_token_ids:
                return


def search_beams(
    prompt: Prompt, max_tokens: int, eos_token_ids: Sequence[int], sampling: Sampling, beam_count: int
) -> list[list[int]]:
    """Return, for each prompt, the hypothesis with the highest mean log-probability."""
    state, eos_tokens = DecodeState(prompt, max_tokens, beam_count), prompt.tokens.new_tensor(eos_token_ids)
    tokens, (batch_size, prompt_length), device = state.prompt_tokens, prompt.tokens.shape, prompt.tokens.device
    totals = F.pad(torch.zeros(batch_size, 1, device=device), (0, beam_count - 1), value=-torch.inf)
    best_means, best_tokens = torch.full_like(totals, -torch.inf), tokens.new_full((batch_size, max_tokens), -1)
    is_done = torch.zeros(batch_size, dtype=torch.bool, device=device)
    first_rows = torch.arange(batch_size, device=device) * beam_count
    for length in range(1, max_tokens + 1):
        scores = totals.view(-1, 1) + sampling.adjust_scores(state.compute_logits(tokens)[:, 0].log_softmax(1), tokens)
        # Enough candidates that `beam_count` remain, even if every beam ends with every EOS token.
        vocab_size = scores.size(1)
        totals, candidates = scores.view(batch_size, -1).topk(beam_count * min(1 + len(eos_token_ids), vocab_size))
        rows, next_tokens = first_rows[:, None] + candidates // vocab_size, candidates % vocab_size
        has_ended = torch.isin(next_tokens, eos_tokens) | (length == max_tokens)

        means = (totals / length).where(has_ended & ~is_done[:, None], -torch.inf)[:, :beam_count]
        mean, index = means.max(1, keepdim=True)
        hypotheses = torch.cat([tokens[rows.gather(1, index)[:, 0], prompt_length:], next_tokens.gather(1, index)], 1)
        best_tokens[:, :length] = hypotheses.where(mean > best_means[:, :1], best_tokens[:, :length])
        best_means = torch.cat([best_means, means], 1).topk(beam_count).values

        totals, kept = totals.masked_fill(has_ended, -torch.inf).topk(beam_count)
        is_done |= totals[:, 0] / length <= best_means[:, -1]  # `beam_count` finished hypotheses beat every beam
        if is_done.all():
            break
        rows = rows.gather(1, kept).flatten()
        tokens = torch.cat([tokens[rows], next_tokens.gather(1, kept).view(-1, 1)], 1)
        state.cache.reorder_rows(rows)
    return [[token for token in row if token >= 0] for row in best_tokens.tolist()]


def generate_sequences(
    prompt: Prompt,
    max_tokens: int,
    eos_token_ids: Sequence[int],
    sampling: Sampling,
    beam_count: int = 1,
    seed: int = 0,
) -> list[list[int]]:
    """Return the tokens that follow each prompt, without the EOS token."""
    require(beam_count == 1 or not sampling.temperature, "beam search does not sample: omit --temperature")
    if beam_count > 1:
        rows = search_beams(prompt, max_tokens, eos_token_ids, sampling, beam_count)
    else:
        generator = torch.Generator(prompt.tokens.device).manual_seed(seed)
        rows = torch.stack(list(sample_tokens(prompt, max_tokens, eos_token_ids, sampling, generator)), 1).tolist()
    return [list(takewhile(lambda token: token not in eos_token_ids, row)) for row in rows]


def validate_beam_count(beam_count: int) -> None:
    require(1 <= beam_count <= MAX_BEAM_COUNT, f"--beams must be from 1 to {MAX_BEAM_COUNT}, not {beam_count}")

"""Autoregressive decoding, for every model that generates tokens. `vocabulary` needs the tokenizers package."""

from tsformer_core.generation.decoding import (
    DecodeState,
    Prompt,
    generate_sequences,
    sample_speculatively,
    sample_tokens,
    search_beams,
)
from tsformer_core.generation.sampling import GREEDY, Constraints, Sampling

__all__ = [
    "GREEDY",
    "Constraints",
    "DecodeState",
    "Prompt",
    "Sampling",
    "generate_sequences",
    "sample_speculatively",
    "sample_tokens",
    "search_beams",
]

"""Tokenized texts, and their collation into padded batches."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tsformer_core.training.batches import PADDING_INDEX, Indices, Random

IGNORE_INDEX = -1  # a token that is padding, or a target that the loss ignores


class Batch(NamedTuple):
    """Texts, padded on the right with IGNORE_INDEX.

    Attributes:
        tokens: (B, T).
        targets: (B, N): a translation, a class, each token's class, or for plain text the tokens again.
        indices: The index of each text in its split. A padding row has PADDING_INDEX, and no targets.
        seeds: A seed for each text.
    """

    tokens: Tensor
    targets: Tensor
    indices: list[int]
    seeds: list[int]


class RaggedArray(NamedTuple):
    """Rows of different lengths, in one flat array."""

    tokens: np.ndarray
    starts: Indices
    lengths: Indices

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[int]]) -> Self:
        tokens, sizes = array("i"), []
        for row in rows:
            tokens.extend(row)
            sizes.append(len(row))
        lengths = np.array(sizes, np.int64)
        return cls(np.asarray(tokens), lengths.cumsum() - lengths, lengths)

    def pad_rows(self, indices: Indices) -> Tensor:
        offsets = np.arange(self.lengths[indices].max())
        tokens = self.tokens.take(self.starts[indices, None] + offsets, mode="clip")
        return torch.from_numpy(np.where(offsets < self.lengths[indices, None], tokens, IGNORE_INDEX)).long()


def collate_texts(tokens: RaggedArray, targets: RaggedArray, indices: Indices, rng: Random) -> Batch:
    is_padding = torch.from_numpy(indices == PADDING_INDEX)[:, None]
    padded_targets = targets.pad_rows(indices).masked_fill(is_padding, IGNORE_INDEX)
    return Batch(tokens.pad_rows(indices), padded_targets, indices.tolist(), rng.get_sample_seeds(indices).tolist())

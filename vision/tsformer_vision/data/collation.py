"""The function that builds a batch in a worker. It holds no trainer and no data module, so it is cheap to pickle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tsformer_vision.data.augmentation import Augmentation
from tsformer_vision.data.batches import Batch, RawBatch
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.examples import Example, TargetEncoder
from tsformer_vision.data.preprocessing import Preprocessing


@dataclass(frozen=True)
class Collator:
    """Builds the batch of the examples at some indices, where a negative index is a padding row.

    The batch is a `RawBatch` for the training device to finish, unless `finishes` is set.
    """

    cache: ImageCache
    examples: Sequence[Example]
    encode_targets: TargetEncoder
    preprocessing: Preprocessing
    augmentation: Augmentation | None = None
    finishes: bool = False

    def __call__(self, indices: NDArray[np.int64], rng: np.random.Generator) -> RawBatch | Batch:
        examples, weights = [self.examples[index] for index in indices], torch.from_numpy(indices >= 0).float()
        images = [self.cache.load(example.source) for example in examples]
        targets = self.encode_targets(examples) * weights[:, None]
        if self.augmentation is None:
            pixels = np.stack([np.asarray(self.preprocessing.resize(Image.fromarray(image))) for image in images])
            batch = RawBatch(torch.from_numpy(pixels), targets, weights)
        else:
            batch = self.augmentation.build_batch(images, targets, weights, self.preprocessing, rng)
        return batch.finish(self.preprocessing) if self.finishes else batch

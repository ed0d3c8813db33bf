"""The interface between a predictor and the ONNX exporter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn


class ExportGraph(nn.Module):
    """A network with its preprocessing and postprocessing, from tensors to a tuple of tensors.

    Attributes:
        input: The input's name.
        axes: The names of its leading dynamic axes.
        outputs: The outputs' names.
        samples: Inputs to trace and to check with.
        extra_samples: Samples of further inputs by name, which have as many dynamic axes.
        metadata: The ONNX metadata properties. Each value is stored as JSON.
    """

    input: str
    axes: tuple[str, ...]
    outputs: list[str]
    samples: Tensor
    extra_samples: Mapping[str, Tensor] = {}
    metadata: dict[str, Any]

    def split_samples(self, batch_size: int) -> list[dict[str, Tensor]]:
        """Batches of every input's samples, by name."""
        inputs = {self.input: self.samples, **self.extra_samples}
        starts = range(0, len(self.samples), batch_size)
        return [{name: x[start : start + batch_size].clone() for name, x in inputs.items()} for start in starts]

    def compare(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> tuple[float, str]:
        """The largest difference between two sets of outputs for `samples`, and a line that describes it."""
        raise NotImplementedError

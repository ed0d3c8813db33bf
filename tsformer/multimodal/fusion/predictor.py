"""Classifies pairs of images. It needs no Lightning."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from typing import Any, Self

import pandas as pd
import torch

from tsformer.multimodal.fusion.pairs import ImagePair, load_pair, match_named_pairs
from tsformer_core.generation.decoding import validate_logits
from tsformer_core.io.labels import tabulate_labels, validate_label_options
from tsformer_core.io.outputs import PathLike
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.data.preprocessing import Preprocessing
from tsformer_vision.predictors import VisionPredictor, finish_table, map_readable, validate_table_output

type Paths = PathLike | Sequence[PathLike]


@dataclass
class PairPredictor(VisionPredictor[Paths, pd.DataFrame]):
    """Labels scenes with a `FusedBackbone`, which carries its preprocessing and class names.

    Attributes:
        modalities: The names of the two modalities' directories.
    """

    kind = "pair-classification"
    modalities: Sequence[str] = ("visible", "infrared")

    @classmethod
    def from_metadata(cls, network: Any, metadata: dict[str, Any]) -> Self:
        network.class_names, network.preprocessing = metadata["classes"], Preprocessing(**metadata["preprocessing"])
        return cls(network, modalities=metadata["modalities"])

    def get_metadata(self) -> dict[str, Any]:
        preprocessing = asdict(self.network.preprocessing)
        return {
            "classes": self.network.class_names,
            "preprocessing": preprocessing,
            "modalities": list(self.modalities),
        }

    def collect_pairs(self, paths: Paths) -> list[ImagePair]:
        return match_named_pairs(collect_images(paths), self.modalities)

    def predict(self, inputs: Paths, **options: Any) -> pd.DataFrame:
        """Return the table of `tsformer.classify`, with a row for each scene in these files and directories."""
        return self.tabulate(self.collect_pairs(inputs), **options)

    def tabulate(
        self,
        pairs: Sequence[ImagePair],
        top: int | None = None,
        min_probability: float | None = None,
        batch_size: int = 16,
    ) -> pd.DataFrame:
        validate_label_options(top, min_probability, batch_size)
        preprocessing, skipped, results = self.network.preprocessing, list[str](), list[tuple[str, torch.Tensor]]()
        loaded = map_readable(lambda pair: load_pair(pair.sources, preprocessing), pairs, skipped, "classifying")
        for batch in batched(loaded, batch_size):
            indices, images = zip(*batch, strict=True)
            with self.enter_inference() as device:
                logits = validate_logits(self.network(preprocessing.normalize(torch.stack(images).to(device))))
            results += zip((str(pairs[index].source) for index in indices), logits.softmax(1).cpu(), strict=True)
        return tabulate_labels(results, self.network.class_names, top, min_probability, skipped)


def classify(
    model: PathLike | PairPredictor,
    images: Paths,
    *,
    output: PathLike | None = None,
    precision: str = "auto",
    **options: Any,
) -> pd.DataFrame:
    """`tsformer.classify` for a fused model."""
    predictor = PairPredictor.open(model, precision)
    pairs = predictor.collect_pairs(images)
    validate_table_output(output, model, images, (source for pair in pairs for source in pair.sources))
    return finish_table(predictor.optimize_for_inference().tabulate(pairs, **options), output)

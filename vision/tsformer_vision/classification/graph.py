"""A classifier as one graph, from resized pixels to probabilities."""

from contextlib import suppress

import numpy as np
from torch import Tensor

from tsformer_core.errors import InputError, require
from tsformer_core.inference.export_graph import ExportGraph
from tsformer_core.io.outputs import PathLike
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.data.preprocessing import stack_images
from tsformer_vision.data.shapes import get_sample_directory

MAX_SAMPLES = 500
RESIZE_RULES = {
    "squash": "keep the central `crop` of each side",
    "center": "keep `crop` of each side of the largest central box with the aspect ratio of `size`",
    "border": "pad with `fill` to the aspect ratio of `size`, and keep the central `crop` of each side",
}


class ClassifierGraph(ExportGraph):
    input, axes = "pixels", ("batch",)

    def __init__(self, predictor: Predictor, samples: Tensor) -> None:
        super().__init__()
        self.predictor, self.network, self.samples = predictor, predictor.network, samples
        self.is_regression, preprocessing = predictor.task_type == "regression", predictor.network.preprocessing
        self.outputs = ["predictions" if self.is_regression else "probabilities"]
        self.metadata = {
            "classes": self.network.class_names,
            "multi_label": predictor.task_type == "multi-label",
            "size": preprocessing.size,
            "crop": min(preprocessing.crop, 1),
            "crop_mode": preprocessing.crop_mode,
            "max_cropped_aspect": preprocessing.max_cropped_aspect,
            "fill": [round(255 * value) for value in preprocessing.mean],
            "resize": f"turn upright, as RGB; {RESIZE_RULES[preprocessing.crop_mode]}; resize bicubically to `size`",
        }

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """`pixels` are (B, H, W, 3) bytes, as Pillow gives them."""
        images = self.network.preprocessing.normalize(pixels.permute(0, 3, 1, 2).float())
        return (self.predictor.postprocess(self.network(images)),)

    def compare(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> tuple[float, str]:
        difference = float((np.abs(expected[0] - actual[0]) / np.array(self.predictor.output_scales)).max())
        if self.is_regression:
            return difference, f"predictions are within {difference:.2g} standard deviations of torch's"
        changed_count, count = (expected[0].argmax(1) != actual[0].argmax(1)).sum(), len(actual[0])
        return (
            difference,
            f"probabilities are within {difference:.2g} of torch's, and {changed_count} of {count} labels change",
        )


def build_classifier_graph(predictor: Predictor, images: PathLike | None = None) -> ExportGraph:
    predictor.validate_classes()
    return ClassifierGraph(predictor, load_samples(predictor, images, MAX_SAMPLES).permute(0, 2, 3, 1))


def load_samples(predictor: Predictor, images: PathLike | None, max_count: int) -> Tensor:
    """Return (N, 3, H, W) bytes to check an export on: evenly spaced `images`, or by default synthetic shapes."""
    sources, samples = collect_images(images) if images else collect_images(get_sample_directory())[::120], []
    for source in sources[:: len(sources) // max_count + 1]:
        with suppress(InputError):
            samples.append(predictor.network.preprocessing.load(source))
    require(len(samples) > 1, f"--images {images} needs at least two readable images")
    return stack_images(samples)

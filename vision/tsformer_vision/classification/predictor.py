"""An image network with its preprocessing, class names and calibration. It needs no Lightning."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from tsformer_core import kernels
from tsformer_core.errors import InputError, require
from tsformer_core.inference import quicken
from tsformer_core.inference.attention_maps import AttentionMaps
from tsformer_core.inference.export_graph import ExportGraph
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.predictor import BasePredictor
from tsformer_core.runtime.progress import create_progress_bar
from tsformer_core.tuning import merge_tunings
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.backbones.timm_module import TimmModule
from tsformer_vision.backbones.weights import pretrained
from tsformer_vision.data.examples import TaskType
from tsformer_vision.data.images import ImageInput, map_in_threads
from tsformer_vision.data.inputs import Images, collect_images, get_image_name
from tsformer_vision.data.preprocessing import Preprocessing, stack_images

KIND = "classification"
CACHE_NAMESPACE = "converted-2"  # changes whenever a conversion would give another checkpoint


@dataclass
class TrainingRecord:
    """What a checkpoint keeps of its training data, so that training can continue and scores stay unbiased.

    Attributes:
        digests: 64 bits of the SHA-256 of each training file, and of each file related to one.
        class_counts: The training images of each class.
        exemplars: For each class, the (N, D) pooled features of a few training images.
    """

    digests: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))
    class_counts: dict[str, int] = field(default_factory=dict)
    exemplars: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Predictor(BasePredictor[Images, pd.DataFrame]):
    """Predicts the labels of images, or for regression their target values.

    Attributes:
        network: The classifier, which carries its preprocessing and class names.
        task_type: `classification`, `multi-label` or `regression`.
        calibration: The scale and the offset of the logits.
        precision: Lightning's name for the precision, or `auto`.
        batch_size: Images in a forward pass.
        output_scales: For regression, the standard deviation of each target.
        output_offsets: The log prior of each class, or for regression the mean of each target.
        training_record: What is known of the training data.
    """

    kind = KIND
    network: Classifier
    task_type: TaskType = "classification"
    calibration: tuple[float, float] = (1.0, 0.0)
    precision: str = "auto"
    batch_size: int = 16
    output_scales: list[float] = field(default_factory=lambda: [1.0])
    output_offsets: list[float] = field(default_factory=lambda: [0.0])
    training_record: TrainingRecord = field(default_factory=TrainingRecord)

    @classmethod
    def open(cls, model: PathLike, image_size: tuple[int, ...] | None = None) -> Self:
        """Read a checkpoint, or else fetch a pretrained model by its timm name.

        A model that runs on our core is cached as a checkpoint, which loads seconds sooner than timm can be imported.
        """
        if is_checkpoint_path(model):
            return cls.load(model)
        if image_size:
            return cls(pretrained(str(model), image_size=list(image_size)))
        with suppress(InputError):
            return cls.load(_get_cache_path(model))
        predictor = cls(pretrained(str(model)))
        if not isinstance(predictor.network, TimmModule):
            with suppress(OSError):
                _get_cache_path(model).parent.mkdir(parents=True, exist_ok=True)
                predictor.save(_get_cache_path(model))
        return predictor

    @classmethod
    def from_metadata(cls, network: Classifier, metadata: dict[str, Any]) -> Self:
        network.class_names, network.preprocessing = metadata["classes"], Preprocessing(**metadata["preprocessing"])
        predictor = cls(
            network, "multi-label" if metadata["multi_label"] else "classification", metadata["calibration"]
        )
        options = {key: metadata[key] for key in ("task_type", "output_scales", "output_offsets") if key in metadata}
        return replace(predictor, training_record=TrainingRecord(**metadata.get("training_record", {})), **options)

    def get_metadata(self) -> dict[str, Any]:
        return {
            "classes": self.network.class_names,
            "preprocessing": asdict(self.network.preprocessing),
            "multi_label": self.task_type == "multi-label",
            "task_type": self.task_type,
            "calibration": self.calibration,
            "output_scales": self.output_scales,
            "output_offsets": self.output_offsets,
            "training_record": dict(vars(self.training_record)),
        }

    def build_export_graph(self, images: PathLike | None = None) -> ExportGraph:
        from tsformer_vision.classification.graph import build_classifier_graph

        return build_classifier_graph(self, images)

    @torch.no_grad()
    def compute_attention_maps(self, example: ImageInput, layer: int = -1) -> AttentionMaps:
        """The mean weight of each patch in the last attention, whatever `layer` is."""
        network, device = self.network.eval(), next(self.network.parameters()).device
        weights = network.compute_attention_map(network.preprocessing(example)[None].to(device))
        require(weights is not None, "this model has no attention of ours to draw")
        return AttentionMaps(weights.float().cpu(), image=network.preprocessing.load(example))  # type: ignore[union-attr]

    def optimize_for_inference(self) -> Self:
        """Return a copy on the best device, with fused and cast weights. It can be neither trained nor saved."""
        network = copy.deepcopy(self.network)
        merge_tunings(network)
        quicken(network, self.precision)
        return replace(self, network=network)

    def validate_classes(self) -> None:
        require(self.network.class_names, "the model has features and no labels: fine-tune it first")

    def predict(self, inputs: Images, top: int | None = None, min_probability: float | None = None) -> pd.DataFrame:
        """Return the table of `tsformer.classify`, which documents the arguments."""
        return self.tabulate_predictions(collect_images(inputs), top, min_probability)

    def tabulate_predictions(
        self, images: Sequence[ImageInput], top: int | None = None, min_probability: float | None = None
    ) -> pd.DataFrame:
        self.validate_classes()
        rows, unreadable = list[tuple](), list[str]()
        is_regression, is_multi_label = self.task_type == "regression", self.task_type == "multi-label"
        require(
            not is_regression or top is min_probability is None,
            "--top and --min-probability do not apply to a regression model",
        )
        names = self.network.class_names
        top_count = min(top or (len(names) if is_multi_label else 1), len(names))
        threshold = min_probability if min_probability is not None else 0.5 if is_multi_label and not top else 0
        for indices, logits in self.iterate_batches(images, unreadable):
            paths, outputs = [get_image_name(images[index], index) for index in indices], self.postprocess(logits)
            if is_regression:
                for path, values in zip(paths, outputs.tolist(), strict=True):
                    rows += [(path, name, float(f"{value:.7g}")) for name, value in zip(names, values, strict=True)]
                continue
            best = outputs.topk(top_count)
            for path, values, classes in zip(paths, best.values.tolist(), best.indices.tolist(), strict=True):
                kept = [
                    (names[index], value) for index, value in zip(classes, values, strict=True) if value >= threshold
                ]
                rows += [(path, label, round(value, 6)) for label, value in kept or [(None, values[0])]]
        columns = ["path", "target", "prediction"] if is_regression else ["path", "label", "probability"]
        table = pd.DataFrame(rows, columns=columns, dtype=object).astype({columns[2]: float})
        table.attrs["skipped"] = unreadable
        return table

    def embed(self, inputs: Images) -> pd.DataFrame:
        """Return the table of `tsformer.embed`."""
        return self.tabulate_embeddings(collect_images(inputs))

    def tabulate_embeddings(self, images: Sequence[ImageInput]) -> pd.DataFrame:
        paths, embeddings, unreadable = [], list[np.ndarray](), list[str]()
        for indices, features in self.iterate_batches(images, unreadable, pre_logits=True):
            paths += [get_image_name(images[index], index) for index in indices]
            embeddings += list(features.numpy())
        table = pd.DataFrame({"path": paths, "embedding": embeddings}, dtype=object)
        table.attrs["skipped"] = unreadable
        return table

    def iterate_batches(
        self, images: Sequence[ImageInput], unreadable: list[str], pre_logits: bool = False
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yield indices into `images` with their raw logits, or pooled features. Errors are added to `unreadable`."""
        network, device = self.network.eval(), next(self.network.parameters()).device
        preprocessing = network.preprocessing

        def try_load(index: int) -> Image.Image | str:
            try:
                return preprocessing.load(images[index], get_image_name(images[index], index))
            except InputError as error:
                return str(error)  # its traceback would keep the decoded image alive

        loaded = enumerate(map_in_threads(try_load, range(len(images)), 128, prefetch=device.type != "cpu"))
        with create_progress_bar("classifying", len(images)) as bar:
            for batch in batched(loaded, self.batch_size):
                unreadable += [image for _, image in batch if isinstance(image, str)]
                if decoded := {index: image for index, image in batch if not isinstance(image, str)}:
                    with torch.no_grad(), kernels.autocast(device, self.precision):
                        inputs = preprocessing.normalize(stack_images(list(decoded.values())).to(device))
                        outputs = network.features(inputs) if pre_logits else network(inputs)
                    yield list(decoded), outputs.float().cpu()
                bar.update(len(batch))

    def get_output_transform(self) -> tuple[Tensor, Tensor]:
        """Return the scale and the offset that turn raw logits into calibrated logits, or into target values."""
        scale, offset = self.calibration
        return scale * torch.tensor(self.output_scales), offset + torch.tensor(self.output_offsets)

    def postprocess(self, logits: Tensor) -> Tensor:
        """Return the (B, K) probabilities, or target values, of raw logits."""
        scale, offset = (tensor.to(logits.device) for tensor in self.get_output_transform())
        return self.activate(logits * scale + offset)

    def activate(self, outputs: Tensor) -> Tensor:
        if self.task_type == "regression":
            return outputs
        return outputs.sigmoid() if self.task_type == "multi-label" else outputs.softmax(1)


def is_checkpoint_path(model: PathLike) -> bool:
    """Return whether `model` is a path, and not a timm name."""
    return is_checkpoint_name(Path(model).expanduser()) or len(Path(model).parts) > 1


def _get_cache_path(name: PathLike) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "tsformer", CACHE_NAMESPACE, f"{name}.ckpt")

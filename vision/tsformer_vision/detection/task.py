"""The LightningModule that trains any detector."""

import os
import shutil
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tsformer_core.io.scratch import ScratchFile
from tsformer_core.kernels import copy_to_device, disable_autocast
from tsformer_core.training import Optimization
from tsformer_core.training.predictions import gather
from tsformer_vision.detection.boxes import convert_to_centers, convert_to_corners
from tsformer_vision.detection.data import Batch, DetectionData
from tsformer_vision.detection.detector import Detector, Outputs
from tsformer_vision.detection.losses import NO_OBJECT, Targets, compute_detection_losses, create_denoising
from tsformer_vision.detection.predictor import DetectionPredictor
from tsformer_vision.detection.scoring import compute_precisions
from tsformer_vision.tasks import PredictorTask

MAX_CACHE_BYTES = 8 * 2**30


class _BackboneOptimization(Optimization):
    """Applies the task's `backbone_lr_scale`, and never trains the backbone with Muon."""

    def build_parameter_groups(self, model: Any) -> list[dict[str, Any]]:
        backbone, groups = set(model.network.backbone.parameters()), []
        for group in super().build_parameter_groups(model):
            groups.append(group | {"params": [weight for weight in group["params"] if weight not in backbone]})
            changes = {"lr": group["lr"] * model.backbone_lr_scale, "muon": False}
            groups.append(group | changes | {"params": [weight for weight in group["params"] if weight in backbone]})
        return [group for group in groups if group["params"]]


class FeatureCache:
    """The fp16 feature maps of images, in a temporary file of at most `MAX_CACHE_BYTES` and half the free space."""

    def __init__(self) -> None:
        self.scratch, self.entries = ScratchFile(), dict[str, list[tuple[int, tuple[int, ...]]]]()
        self.max_bytes = min(MAX_CACHE_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)

    def add(self, key: str, feature_maps: list[Tensor]) -> None:
        if self.scratch.file.seek(0, os.SEEK_END) + sum(x.nbytes for x in feature_maps) <= self.max_bytes:
            self.entries[key] = []
            for x in feature_maps:
                self.entries[key].append((self.scratch.file.tell(), tuple(x.shape)))
                self.scratch.file.write(x.numpy(force=True).tobytes())

    def load(self, key: str) -> list[Tensor]:
        return [torch.from_numpy(self.scratch.view(np.float16, *entry, mode="r+")) for entry in self.entries[key]]


class DetectionTask(PredictorTask):
    """Trains with the set prediction loss, and logs `map_50` and `map`. With `DetectionData`, the head follows it.

    It also takes `(images, targets)` from any DataLoader, as torchvision's detectors do: (3, Y, X) images of one size
    on a scale of 0 to 1, and for each a dictionary of `labels` and of `boxes`, as corners in pixels.

    Args:
        network: The detector.
        freeze_backbone: Train only the rest. The features of the data's `num_views` are then computed once.
        backbone_lr_scale: The backbone learns this many times as fast as the rest.
        max_iou: The threshold of non-maximum suppression in validation and prediction. 1 disables it.
    """

    kind = DetectionPredictor.kind
    metrics = ("loss",)
    network: Detector

    def __init__(
        self,
        network: Detector,
        freeze_backbone: bool = False,
        backbone_lr_scale: float = 0.1,
        max_iou: float = 0.7,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.optimization, self.backbone_lr_scale = _BackboneOptimization(**vars(self.optimization)), backbone_lr_scale
        self.freeze_backbone, self.predictor = (
            freeze_backbone,
            DetectionPredictor.from_network(network, max_iou=max_iou),
        )
        self.feature_cache: FeatureCache | None = None
        self.scored_images: list[tuple[dict[str, Tensor], dict[str, Tensor]]] = []

    def adapt_to_data(self, data: DetectionData) -> None:
        class_names = data.dataset.class_names
        if len(class_names) != self.network.init_args["num_classes"]:
            self.network.reset_head(len(class_names))
        size = data.image_size or data.choose_image_size(self.network.feature_info[-1].stride)
        self.predictor = replace(self.predictor, class_names=class_names, image_size=size)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self._freeze_unused_parameters()

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch, network, denoising, matches = _convert_batch(batch), self.network, None, None
        if network.denoising_query_count:
            class_count = network.class_head.out_features
            denoising, matches = create_denoising(batch.targets, class_count, network.denoising_query_count)
        return self._sum_losses(network.decode_features(self._extract_features(batch), denoising), batch, matches)

    def log_scores(self, stage: str, batch: Any) -> None:
        batch = _convert_batch(batch)
        outputs = self.network.decode_features(self._extract_features(batch))
        total, count = self._sum_losses(outputs, batch)
        self.log_means(stage, {"loss": total / count}, count)
        objects = [batch.targets, *filter(None, [batch.crowds])]
        labels, boxes = (torch.cat(parts, 1).cpu() for parts in zip(*objects, strict=True))
        is_crowd = (torch.arange(labels.size(1)) >= batch.targets.labels.size(1)).long().expand_as(labels)
        truth = {"labels": labels, "boxes": convert_to_corners(boxes), "iscrowd": is_crowd}
        for row, detections in enumerate(self.predictor.postprocess(outputs)):
            if batch.weights[row]:
                self.scored_images.append((detections, {k: x[row, labels[row] != NO_OBJECT] for k, x in truth.items()}))

    def on_validation_epoch_end(self) -> None:
        self._log_precisions("val")

    def on_test_epoch_end(self) -> None:
        self._log_precisions("test")

    def _log_precisions(self, stage: str) -> None:
        pairs, self.scored_images = [pair for shard in gather(self.scored_images) for pair in shard], []
        precisions = compute_precisions(pairs)
        self.log_dict({f"{stage}_{name}": value for name, value in precisions.overall.items()}, prog_bar=True)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.predictor.threshold = precisions.best_threshold

    def _sum_losses(self, outputs: Outputs, batch: Batch, matches: Tensor | None = None) -> tuple[Tensor, Tensor]:
        with disable_autocast(self.device):
            losses = compute_detection_losses(outputs, batch.targets, self.network.has_background_class, matches)
        object_counts = (batch.targets.labels != NO_OBJECT).sum(1).clamp(min=1)
        return (losses * batch.weights).sum(), (object_counts * batch.weights).sum().clamp(min=1e-6)

    def _extract_features(self, batch: Batch) -> list[Tensor]:
        normalize = self.predictor.preprocessing.normalize
        if any(weight.requires_grad for weight in self.network.backbone.parameters()):
            return self.network.extract_features(normalize(batch.images))
        self.network.backbone.eval()
        if batch.keys is None:
            return self.network.extract_features(normalize(batch.images))
        cache = self.feature_cache = self.feature_cache or FeatureCache()
        rows = []
        for key, image in zip(batch.keys, batch.images, strict=True):
            if key in cache.entries:
                rows.append([copy_to_device(x, self.device) for x in cache.load(key)])
            else:
                rows.append([x[0].half() for x in self.network.extract_features(normalize(image[None]))])
                cache.add(key, rows[-1])
        return [torch.stack([x.float() for x in maps]) for maps in zip(*rows, strict=True)]

    def _freeze_unused_parameters(self) -> None:
        """DDP waits for the gradient of every trainable parameter, but a backbone keeps its classifier's layers."""
        backbone: nn.Module = self.network.backbone
        if self.freeze_backbone:
            backbone.requires_grad_(False)
        if parameters := [weight for weight in backbone.parameters() if weight.requires_grad]:
            backbone.eval()
            feature_maps = self.network.extract_features(parameters[0].new_zeros(1, 3, *self.predictor.image_size))
            total = sum(x.sum() for x in feature_maps) + 0 * parameters[0].sum()
            for weight, gradient in zip(
                parameters, torch.autograd.grad(total, parameters, allow_unused=True), strict=True
            ):
                weight.requires_grad_(gradient is not None)
            backbone.train()


def _convert_batch(batch: Any) -> Batch:
    if isinstance(batch, Batch):
        return batch
    images, targets = 255 * torch.stack(list(batch[0])), batch[1]
    extent = images.new_tensor(images.shape[:1:-1]).tile(2)
    padding = images.new_full((1, 4), 0.5)  # an image may have no objects
    boxes = pad_sequence([*(convert_to_centers(x["boxes"] / extent) for x in targets), padding], True, 0.5)
    labels = pad_sequence([*(x["labels"].long() for x in targets), padding[:, 0].long()], True, NO_OBJECT)
    return Batch(images, Targets(labels[:-1], boxes[:-1]), images.new_ones(len(images)))

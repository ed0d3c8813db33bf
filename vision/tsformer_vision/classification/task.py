"""The LightningModule that trains any image classifier."""

import math
import time
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.runtime.progress import create_progress_bar
from tsformer_core.training import Task
from tsformer_core.training.predictions import gather
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.classification.fitting import compute_log_priors, compute_losses, fit_calibration, fit_probe
from tsformer_vision.classification.metrics import MAX_PLOTTED_CLASSES, decide_labels, plot_confusion
from tsformer_vision.classification.predictor import KIND, Predictor, TrainingRecord
from tsformer_vision.data.batches import Batch
from tsformer_vision.data.examples import TaskType
from tsformer_vision.data.images import map_in_threads
from tsformer_vision.data.module import ImageData
from tsformer_vision.data.scan import Digests, ScannedDataset
from tsformer_vision.data.splits import interleave_classes

PROBE_TIME_FRACTION = 0.3  # of a time limit, if training follows the probe
PROBE_BATCH_SIZE = 32


class ClassificationTask(Task):
    """Trains on one label per image, on several, or on numeric targets. With `ImageData`, the head follows the data.

    It also takes `(images, targets)` from any DataLoader: normalized images, and class indices or (B, K) targets.
    Each validation calibrates the probabilities, so every checkpoint carries its own calibration.

    Args:
        network: The classifier.
        label_smoothing: The fraction of each target that is spread over the classes, in proportion to their frequency.
        balance: 0 predicts with the class frequencies of the training set as priors, and 1 with equal priors.
        probe_images: Initialize the head with a linear probe on up to this many training images. 0 leaves it.
        task_type: What the targets of a DataLoader of your own are. `ImageData` infers it.
    """

    kind = KIND
    metrics = ("loss", "accuracy", "mae")
    network: Classifier

    def __init__(
        self,
        network: Classifier,
        label_smoothing: float = 0.1,
        balance: float = 0.0,
        probe_images: int = 0,
        task_type: TaskType = "classification",
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.label_smoothing, self.balance, self.probe_images = label_smoothing, balance, probe_images
        self.predictor = Predictor(network, task_type)
        self.log_priors = torch.zeros(1)
        self.validation_outputs: list[tuple[Tensor, Tensor]] = []
        self.confusion: Tensor | None = None

    @property
    def training_digests(self) -> Digests:
        return self.predictor.training_record.digests.numpy()

    def setup(self, stage: str) -> None:
        if stage == "fit" and isinstance(self.data, ImageData):
            dataset = self.data.dataset
            if self.network.class_names != dataset.class_names:
                self.network.reset_head(dataset.class_names)
            self.network.preprocessing = self.data.adapt_preprocessing(self.network.preprocessing)
            self.predictor, self.log_priors = adapt_predictor(self.predictor, dataset, self.balance)
        elif not self.network.class_names:
            self.network.class_names = [str(index) for index in range(self.network.head.out_features)]

    def initialize_weights(self) -> None:
        if self.probe_images:
            require(isinstance(self.data, ImageData), "probe_images needs ImageData: set it to 0 for your own data")
            self._fit_head()

    def create_figures(self) -> dict[str, Any]:
        return {} if self.confusion is None else {"confusion": plot_confusion(self.confusion, self.network.class_names)}

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        """Return the raw (B, K) logits of normalized images."""
        return self.network(images).float()

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = self._convert_batch(batch)
        return (self.compute_image_losses(batch, self(batch.images)) * batch.weights).sum(), batch.weights.sum()

    def compute_image_losses(self, batch: Batch, logits: Tensor) -> Tensor:
        """Return the (B,) training losses. A subclass overrides this for another loss."""
        log_priors = kernels.copy_to_device(self.log_priors, logits.device).expand_as(logits)
        targets = self._standardize(batch.targets)
        if self.predictor.task_type == "classification":
            targets = targets.lerp(log_priors.softmax(1), self.label_smoothing)
        return compute_losses(logits + log_priors, targets, self.predictor.task_type)

    def validation_step(self, batch: Any, index: int) -> None:
        self.validation_outputs.append(self._log_scores("val", self._convert_batch(batch)))

    def on_validation_epoch_end(self) -> None:
        outputs = [pair for shard in gather(self.validation_outputs) for pair in shard]
        self.validation_outputs, task_type = [], self.predictor.task_type
        if outputs and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            with torch.inference_mode(False):
                logits, targets = map(torch.cat, zip(*outputs, strict=True))
                offsets = torch.tensor(self.predictor.output_offsets)
                self.predictor.calibration = fit_calibration(logits, targets, task_type, offsets)
                if task_type != "regression" and targets.size(1) <= MAX_PLOTTED_CLASSES:
                    self.confusion = targets.T @ decide_labels(logits + offsets, task_type).float()

    def test_step(self, batch: Any, index: int) -> None:
        self._log_scores("test", self._convert_batch(batch))

    def predict_step(self, batch: Any, index: int) -> Any:
        """Return the table of `classify` for `ImageData`, and otherwise the (B, K) probabilities or target values."""
        if not isinstance(self.data, ImageData):
            return self.predictor.postprocess(self(batch if isinstance(batch, Tensor) else next(iter(batch))))
        predictor = replace(self.predictor, precision=str(self.trainer.precision))
        return predictor.tabulate_predictions([self.data.prediction_sources[index] for index in batch])

    def get_metadata(self) -> dict[str, Any]:
        return self.predictor.get_metadata()

    def load_metadata(self, metadata: dict[str, Any]) -> None:
        self.predictor = Predictor.from_metadata(self.network, metadata)

    def _convert_batch(self, batch: Any) -> Batch:
        if isinstance(batch, Batch):
            return batch
        images, targets = batch
        if targets.ndim == 1 and self.predictor.task_type != "regression":
            targets = F.one_hot(targets.long(), len(self.network.class_names))
        return Batch(images, targets.float().reshape(len(images), -1), images.new_ones(len(images), dtype=torch.float))

    def _get_output_statistics(self, device: torch.device) -> list[Tensor]:
        statistics = self.predictor.output_scales, self.predictor.output_offsets
        return [kernels.copy_to_device(torch.tensor(values), device) for values in statistics]

    def _standardize(self, targets: Tensor) -> Tensor:
        if self.predictor.task_type != "regression":
            return targets
        deviations, means = self._get_output_statistics(targets.device)
        return (targets - means) / deviations

    def _log_scores(self, stage: str, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the raw logits and the targets on the CPU, without padding rows."""
        logits, task_type, is_real = self(batch.images), self.predictor.task_type, batch.weights > 0
        scales, offsets = self._get_output_statistics(logits.device)
        outputs = logits * scales + offsets
        if task_type == "regression":
            losses = compute_losses(logits, self._standardize(batch.targets), task_type)
            scores = {"loss": losses, "mae": (outputs - batch.targets).abs().mean(1)}
        else:
            is_correct = (decide_labels(outputs, task_type) == batch.targets.bool()).all(1)
            scores = {"loss": compute_losses(outputs, batch.targets, task_type), "accuracy": is_correct}
        self.log_means(stage, scores, is_real)
        return logits[is_real].cpu(), batch.targets[is_real].cpu()

    def _fit_head(self) -> None:
        """Fit the head on features that are computed once, and on the exemplars of classes that have no images."""
        network, started, rng = self.network.eval(), time.monotonic(), np.random.default_rng(0)
        examples = interleave_classes(self.data.dataset.splits["train"])[: self.probe_images]
        deadline = started + (self.time_limit or math.inf) * (PROBE_TIME_FRACTION if self.trainer.max_epochs else 1)
        collator, feature_batches = self.data.build_collator(examples, self.data.train_size), []
        index_batches = np.array_split(np.arange(len(examples)), -(-len(examples) // PROBE_BATCH_SIZE))
        batches = map_in_threads(lambda indices: collator(indices, rng), index_batches, 8, self.device.type != "cpu")
        with torch.no_grad(), create_progress_bar("probing", len(examples)) as bar:
            for batch in batches:
                images = batch.copy_to(self.device).finish(network.preprocessing).images
                with self.trainer.precision_plugin.forward_context():
                    feature_batches.append(network.features(images).float().cpu())
                bar.update(len(images))
                if time.monotonic() > deadline:
                    break
        examples = examples[: sum(map(len, feature_batches))]
        for name, features in self.predictor.training_record.exemplars.items():
            feature_batches.append(features.float())
            examples += [examples[0]._replace(labels=(name,))] * len(features)
        features, targets = torch.cat(feature_batches), self._standardize(collator.encode_targets(examples))
        weight, bias = network.head.weight.detach().cpu(), network.head.bias.detach().cpu()
        correction = fit_probe(features, targets, self.predictor.task_type, F.linear(features, weight, bias))
        weight_change, bias_change = self.trainer.strategy.broadcast(correction)
        network.head.load_state_dict({"weight": weight + weight_change, "bias": bias + bias_change})
        network.train()


def adapt_predictor(predictor: Predictor, dataset: ScannedDataset, balance: float = 0.0) -> tuple[Predictor, Tensor]:
    """Return `predictor` with the statistics of the training set, and the log priors to train with.

    A class that has exemplars and no images keeps its recorded count.
    """
    examples, record = dataset.splits["train"], predictor.training_record
    counts = Counter(label for example in examples for label in example.labels if isinstance(label, str))
    exemplars = {
        name: record.exemplars[name] for name in dataset.class_names if name in record.exemplars and not counts[name]
    }
    counts.update({name: record.class_counts[name] for name in exemplars})
    class_counts = torch.tensor([counts[name] for name in dataset.class_names])
    log_priors = compute_log_priors(class_counts, len(examples), dataset.task_type)
    scales, offsets = [1.0], ((1 - balance) * log_priors).tolist()
    if dataset.task_type == "regression":
        values = np.array([example.labels for example in examples])
        scales, offsets = np.where(values.std(0) > 0, values.std(0), 1).tolist(), values.mean(0).tolist()
    record = TrainingRecord(torch.from_numpy(dataset.training_digests), dict(counts), exemplars)
    changes = {"output_scales": scales, "output_offsets": offsets, "training_record": record}
    return replace(predictor, task_type=dataset.task_type, **changes), log_priors  # type: ignore[arg-type]

"""The DataModule and the LightningModule that train a classifier of image pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tsformer.multimodal.fusion.network import FusedBackbone
from tsformer.multimodal.fusion.pairs import ImagePair, load_pair, match_pairs
from tsformer.multimodal.fusion.predictor import PairPredictor
from tsformer.multimodal.samples import resolve_sample_path
from tsformer_core.errors import require
from tsformer_core.training.batches import Random
from tsformer_core.training.labels import LabelTask
from tsformer_vision.data.examples import find_split
from tsformer_vision.data.preprocessing import Preprocessing, parse_size
from tsformer_vision.datasets import Dataset, find_directory_split, list_files
from tsformer_vision.tasks import PredictorTask, SplitData


class PairedImages(SplitData[ImagePair]):
    """Class directories for each of two modalities, such as visible/train/cat/1.jpg and infrared/train/cat/1.png.

    A batch is (B, 6, Y, X) bytes, the class names, and (B,) weights that are 0 for padding.
    Either image of a pair may be missing.

    Args:
        path: A directory, a zip archive, or `sample:pairs`.
        modalities: The names of the two modalities' directories.
        image_size: The side, or the height and the width, that both images are resized to.
        flip: Mirror half of the training pairs.
        batch_size: Pairs in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the order and the flips.
    """

    noun = "pairs"

    def __init__(
        self,
        path: str,
        modalities: tuple[str, str] = ("visible", "infrared"),
        image_size: int | list[int] = 224,
        flip: bool = True,
        batch_size: int = 32,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(resolve_sample_path(path), batch_size, workers, seed)
        self.modalities, self.flip = modalities, flip
        self.preprocessing = Preprocessing(parse_size(image_size) or (), crop_mode="squash")

    def list_examples(self, path: Path) -> Dataset[ImagePair]:
        dataset = Dataset[ImagePair](path, list_files(path))
        pairs = match_pairs(dataset.files, self.modalities)
        for pair in filter(get_label, pairs):
            dataset.splits[find_directory_split(pair.key) or "train"].append(pair)
        dataset.add_note(
            [pair.source for pair in pairs if not get_label(pair)], "skipped {} pairs in no class directory"
        )
        dataset.add_note([pair.source for pair in pairs if None in pair.sources], "{} pairs lack one modality")
        return dataset

    def scan(self, dataset: Dataset[ImagePair]) -> None:
        dataset.read_examples(lambda pair: (load_pair(pair.sources, self.preprocessing), pair)[1])
        dataset.prepare_splits(self.seed, lambda pair: (get_label(pair),))
        dataset.class_names = sorted(set(map(get_label, dataset.splits["train"])))
        require(len(dataset.class_names) > 1, f"{dataset.path} needs training pairs of at least two classes")

    def collate(self, examples: list[ImagePair], weights: Tensor, rng: Random, is_training: bool) -> Any:
        images = [load_pair(pair.sources, self.preprocessing) for pair in examples]
        images = [x.flip(2) if is_training and self.flip and rng.integers(2) else x for x in images]
        return torch.stack(images), list(map(get_label, examples)), weights

    def collect_inputs(self, path: Path) -> Sequence[ImagePair]:
        """Return the test split, or else every pair."""
        return self.listing.splits["test"] or match_pairs(self.listing.files, self.modalities)


def get_label(pair: ImagePair) -> str:
    return "/".join(part for part in pair.key.parent.parts if not find_split(part))


class PairClassificationTask(LabelTask, PredictorTask):
    """Gives each pair one label. It also takes normalized (B, 6, Y, X) images and class indices from any DataLoader.

    Args:
        network: The model. With `PairedImages`, its head follows the data's classes.
        label_smoothing: The fraction of each target that is spread over all classes.
    """

    kind = PairPredictor.kind
    network: FusedBackbone

    def __init__(self, network: FusedBackbone, label_smoothing: float = 0.1, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.label_smoothing, self.predictor = label_smoothing, PairPredictor(network)
        network.class_names = network.class_names or list(map(str, range(network.head.out_features)))

    def adapt_to_data(self, data: PairedImages) -> None:
        network, self.predictor.modalities = self.network, data.modalities
        network.preprocessing = replace(
            data.preprocessing, mean=network.preprocessing.mean, std=network.preprocessing.std
        )
        if network.class_names != data.dataset.class_names:
            network.reset_head(data.dataset.class_names)

    def compute_outputs(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        images, targets = batch[0], self.encode_labels(batch[1], self.network.class_names)
        images = images if images.is_floating_point() else self.network.preprocessing.normalize(images)
        return self.network(images), targets, batch[2] if len(batch) == 3 else torch.ones_like(targets)

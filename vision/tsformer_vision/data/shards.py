"""Labelled images in tar archives, in the layout of WebDataset."""

import tarfile
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from tsformer_core.errors import InputError, require
from tsformer_core.io.text import decode
from tsformer_core.training.predictions import gather
from tsformer_vision.data.examples import SPLIT_NAMES, Example, Listing, Splits, find_split
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.module import ImageData
from tsformer_vision.data.scan import Digests, ScannedDataset, summarize_splits, validate_training_set
from tsformer_vision.data.sources import TarMember
from tsformer_vision.data.tree import is_hidden

MAX_SHARDED_IMAGES = 20_000_000


class ShardedImages(ImageData):
    """`ImageData` for a directory of uncompressed .tar files, with train, val or test in the relative path of each.

    Beside each image is a .cls file of the same name, with one label per line. Images are read in place, in any
    order, so every epoch is a full shuffle. They are neither checked beforehand nor searched for duplicates.
    """

    @cached_property
    def listing(self) -> Listing:
        root = Path(self.path).expanduser()
        archives = sorted(path for path in root.rglob("*.tar") if not is_hidden(path.name))
        require(archives, f"there are no .tar files in {root}")
        rank, world_size = self.rank, self.world_size
        own_indexes = [(path, _index_archive(path)) for path in archives[rank::world_size]]
        indexes = dict(chain.from_iterable(gather(own_indexes)))
        splits: Splits = {split: [] for split in SPLIT_NAMES}
        for path in archives:
            if (split := find_split(str(path.relative_to(root)))) is None:
                raise InputError(f"{path} must have one of train, val and test in its name or its directory's")
            splits[split] += indexes[path]
        examples = list(chain.from_iterable(splits.values()))
        require(len(examples) <= MAX_SHARDED_IMAGES, f"{root} has more than {MAX_SHARDED_IMAGES:,} images")
        is_multi_label = any(len(example.labels) > 1 for example in examples)
        return Listing(root, splits, "multi-label" if is_multi_label else "classification")

    def _build_dataset(self, digests: Digests, retained_classes: Sequence[str], is_training: bool) -> ScannedDataset:
        splits, task_type = self.listing.splits, self.listing.task_type
        if is_training:
            validate_training_set(self.listing, splits["train"])
        class_names = self.listing.get_class_names(splits["train"])
        return ScannedDataset(splits, class_names, task_type, summarize_splits(splits, class_names, task_type))


def _index_archive(path: Path) -> list[Example]:
    samples: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with tarfile.open(path, "r:") as archive:
            for entry in archive:
                stem, _, suffix = entry.name.rpartition(".")
                if not entry.isfile() or is_hidden(entry.name.rpartition("/")[2]):
                    continue
                member = TarMember(path, entry.name, entry.offset_data, entry.size)
                if has_image_suffix(entry.name):
                    samples[stem]["image"] = member
                elif suffix.lower() == "cls":
                    lines = decode(str(member), archive.extractfile(entry).read()).splitlines()  # type: ignore[union-attr]
                    samples[stem]["labels"] = tuple(sorted({line.strip() for line in lines} - {""}))
    except (tarfile.TarError, OSError) as error:
        raise InputError(f"cannot read {path} as an uncompressed tar file: {error}") from error
    for stem, sample in samples.items():
        require("image" in sample and sample.get("labels"), f"{path}: {stem} needs both an image and a .cls file")
    return [Example(sample["image"], sample["labels"]) for sample in samples.values()]

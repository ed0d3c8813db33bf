"""Training that continues from a checkpoint, without losing the classes that the new data lacks."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from tsformer_core.errors import require
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.data.examples import Example, Listing
from tsformer_vision.data.splits import interleave_classes

log = logging.getLogger(__name__)

EXEMPLAR_BUDGET = 192  # over all classes
MIN_EXEMPLARS, MAX_EXEMPLARS = 2, 32  # of one class


def find_retained_classes(start: Predictor, listing: Listing, changes_features: bool) -> list[str]:
    """Return the classes of the checkpoint `start` that have no training images in `listing`.

    They stay in the model, which needs their exemplars, and features that do not change.

    Raises:
        InputError: They cannot be retained.
    """
    old_classes = start.network.class_names
    new_classes = set(listing.get_class_names(listing.splits.get("train", ())))
    absent = [name for name in old_classes if name not in new_classes]
    if not absent:
        return []
    is_retainable = start.task_type == listing.task_type and start.training_record.exemplars.keys() >= set(absent)
    # Without exemplars, the checkpoint is a backbone for another task, unless the data both shares and adds classes.
    is_extension = not new_classes.isdisjoint(old_classes) and not new_classes.issubset(old_classes)
    if not (is_retainable or is_extension):
        log.warning(f"the new model lacks {len(absent):,} classes of the checkpoint, such as {absent[0]}")
        return []
    keep = "leave out --method, --epochs and --image-size to keep them and train only the head, " * is_retainable
    require(
        is_retainable and not changes_features,
        f"{listing.path} has no images of {len(absent):,} of the checkpoint's classes, such as {absent[0]}: "
        f"{keep}add images of them, or add --replace-classes to drop them",
    )
    log.info(f"{len(absent):,} classes of the checkpoint have no images. To keep them, only the head is trained")
    return absent


@torch.no_grad()
def replace_head(network: Classifier, class_names: list[str], keeps_rows: bool) -> None:
    """Give `network` a zero head for `class_names`. With `keeps_rows`, the classes that it had keep their weights."""
    old_head, old_indices = network.head, {name: index for index, name in enumerate(network.class_names)}
    network.reset_head(class_names)
    if keeps_rows and isinstance(old_head, nn.Linear):
        for index, name in enumerate(class_names):
            if name in old_indices:
                network.head.weight[index] = old_head.weight[old_indices[name]]
                network.head.bias[index] = old_head.bias[old_indices[name]]


def compute_exemplars(
    predictor: Predictor, examples: Sequence[Example], class_names: Collection[str]
) -> dict[str, Tensor]:
    """Return the features of a few of `examples` for each class, which later training replays in place of images."""
    quota, counts = min(max(EXEMPLAR_BUDGET // len(class_names), MIN_EXEMPLARS), MAX_EXEMPLARS), Counter[str]()
    chosen = []
    for example in interleave_classes(examples):
        counts.update(example.labels)
        if counts[example.labels[0]] <= quota:
            chosen.append(example)
    rows = defaultdict(list)
    for indices, features in predictor.iterate_batches([example.source for example in chosen], [], pre_logits=True):
        for index, row in zip(indices, features, strict=True):
            rows[chosen[index].labels[0]].append(row)
    return {name: torch.stack(features).bfloat16() for name, features in rows.items()}

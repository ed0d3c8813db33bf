"""The validation split: stratified by class, and in whole groups of related images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from tsformer_vision.data.duplicates import merge_components
from tsformer_vision.data.examples import Example

MAX_VALIDATION_IMAGES = 3000


def join_groups(components: NDArray[np.int64], examples: Sequence[Example]) -> NDArray[np.int64]:
    """Return a copy of `components` in which examples that share a group also share a component."""
    first_indices: dict[str, int] = {}
    pairs = [
        (first_indices.setdefault(group, index), index)
        for index, example in enumerate(examples)
        for group in example.groups
    ]
    joined = components.copy()
    merge_components(joined, *np.array(pairs, np.int64).reshape(-1, 2).T)
    return joined


def draw_validation_split(
    strata: Sequence[tuple[str, ...]],
    components: NDArray[np.int64],
    is_eligible: NDArray[np.bool_],
    fraction: float,
    seed: int,
) -> NDArray[np.bool_]:
    """Mark about `fraction` of each stratum, in whole eligible components. Over half of each stratum stays unmarked."""
    members: dict[int, list[str]] = defaultdict(list)
    for labels, component, eligible in zip(strata, components.tolist(), is_eligible.tolist(), strict=True):
        if eligible:
            members[component] += labels
    sizes = Counter(label for labels in strata for label in labels)
    fraction = min(fraction, MAX_VALIDATION_IMAGES / len(strata))
    quotas = {label: max(round(fraction * size), fraction > 0) for label, size in sizes.items()}
    rarest = {component: min(labels, key=sizes.__getitem__) for component, labels in members.items()}
    order = np.random.default_rng(seed).permutation(list(members)).tolist()
    order.sort(key=lambda component: sizes[rarest[component]])  # rare labels choose first
    held_out: Counter[str] = Counter()
    chosen = []
    for component in order:
        if held_out[rarest[component]] < quotas[rarest[component]]:
            counts = Counter(members[component])
            if all(2 * (held_out[label] + size) < sizes[label] for label, size in counts.items()):
                held_out.update(counts)
                chosen.append(component)
    return np.isin(components, chosen)


def interleave_classes(examples: Sequence[Example]) -> list[Example]:
    """Shuffle `examples` so that the classes alternate, which makes every prefix as balanced as it can be."""
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples)).tolist()]
    counters: dict[tuple, Iterator[int]] = defaultdict(count)
    return sorted(shuffled, key=lambda example: next(counters[example.labels[:1]]))

"""Tunings that only freeze parameters."""

import logging
from itertools import chain

from tsformer_core.network import Network, Tuning, collect_parameters

log = logging.getLogger(__name__)


class Probe(Tuning):
    """Trains only the head."""

    def apply(self, network: Network) -> None:
        network.requires_grad_(False)
        for part in network.get_head_modules():
            part.requires_grad_(True)


class Freeze(Tuning):
    """Freezes the embeddings and the first stages, which then need no backward pass.

    Args:
        share: The fraction of the stages to freeze. A stage is usually one block. The last stage always trains.
    """

    def __init__(self, share: float = 0.25) -> None:
        self.share = share

    def apply(self, network: Network) -> None:
        stages = network.get_stages()
        if not stages:
            log.warning(f"Freeze has no effect, because {type(network).__name__}.get_stages() returns no stages")
            return
        frozen_count = min(max(round(self.share * len(stages)), 0), len(stages) - 1)
        trainable = collect_parameters(chain(network.get_head_modules(), *stages[frozen_count:]))
        for parameter in set(network.parameters()) - trainable:
            parameter.requires_grad_(False)

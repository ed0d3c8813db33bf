"""The stages of a network that has parallel stacks."""

from itertools import chain, zip_longest

from tsformer_core.network import Part


def align_stages(*stacks: list[list[Part]]) -> list[list[Part]]:
    """Merge the stages of several stacks, with their last stages aligned."""
    groups = zip_longest(*(stages[::-1] for stages in stacks), fillvalue=[])
    return [list(chain.from_iterable(group)) for group in groups][::-1]

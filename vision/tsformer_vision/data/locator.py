"""From the cells of a label file to the images that they name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from tsformer_core.errors import InputError
from tsformer_vision.data.examples import find_split
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.sources import Source, get_virtual_path
from tsformer_vision.data.tree import Directory

SAMPLE_SIZE = 50

type Parts = tuple[str, ...]


class ImageLocator:
    """Finds images by a relative path, a file name, or a name without its extension, in any letter case.

    `read_scope` returns the tree to search. It is called only for cells that are no valid paths.
    """

    def __init__(self, read_scope: Callable[[], Directory]) -> None:
        self.read_scope = read_scope

    @cached_property
    def images_by_name(self) -> dict[str, list[Source]]:
        """Each image is listed under its file name and under its stem."""
        images = defaultdict(list)
        for image in self.read_scope().list_images():
            name = get_virtual_path(image).name.casefold()
            images[name].append(image)
            images[name.rpartition(".")[0]].append(image)
        return dict(images)

    def has_image(self, cell: str) -> bool:
        return _split_path(cell)[-1] in self.images_by_name

    def locate(self, cells: Sequence[str], directory: Path, split: str | None, file_name: str) -> list[Source]:
        """Return the image of each cell, or for a missing one the path that it would have in `directory`."""
        paths = [directory / cell.replace("\\", "/") for cell in cells]
        step = len(cells) // SAMPLE_SIZE + 1
        if 2 * sum(has_image_suffix(path.name) and path.is_file() for path in paths[::step]) > len(paths[::step]):
            return [*paths]
        cell_parts = [_split_path(cell) for cell in cells]
        if any(len(self.images_by_name.get(parts[-1], ())) > 1 for parts in cell_parts):
            base, skipped_count = self._find_base(cell_parts[::step], directory, split, file_name)
            images = {
                (*_split_directory(get_virtual_path(image).parent), name): image
                for name, namesakes in self.images_by_name.items()
                for image in namesakes
            }
            return [
                images.get(base + parts[skipped_count:], path) for parts, path in zip(cell_parts, paths, strict=True)
            ]
        return [self.images_by_name.get(parts[-1], [path])[0] for parts, path in zip(cell_parts, paths, strict=True)]

    def _find_base(self, sample: list[Parts], directory: Path, split: str | None, file_name: str) -> tuple[Parts, int]:
        """Return the directory that the cells are relative to, and how many of their leading parts to skip."""
        votes: Counter[tuple[Parts, int]] = Counter()
        for parts in sample:
            for image in self.images_by_name.get(parts[-1], ()):
                base, prefix = _split_directory(get_virtual_path(image).parent), parts[:-1]
                while base and prefix and base[-1] == prefix[-1]:
                    base, prefix = base[:-1], prefix[:-1]
                votes[base, len(prefix)] += 1
        own_parts = _split_directory(directory)

        def rank(candidate: tuple[Parts, int]) -> tuple[int, ...]:
            inner_path = "/".join(candidate[0][len(own_parts) :] or candidate[0][-1:] * (candidate[0] != own_parts))
            has_other_split = find_split(inner_path) not in (None, split or "train")
            return candidate[1], has_other_split, candidate[0] != own_parts, "mask" in inner_path

        bases = sorted((candidate for candidate, count in votes.items() if 2 * count > len(sample)), key=rank)
        if not bases or (len(bases) > 1 and rank(bases[0]) == rank(bases[1])):
            name, images = next((name, images) for name, images in self.images_by_name.items() if len(images) > 1)
            raise InputError(
                f"{file_name} has names that fit several images, as {name} fits {images[0]} and {images[1]}: "
                "name their directory with --image-root, or give paths",
            )
        return bases[0]


def _split_path(text: str) -> Parts:
    return tuple(part for part in text.casefold().replace("\\", "/").split("/") if part not in ("", ".")) or ("",)


def _split_directory(path: Path) -> Parts:
    return tuple(part.casefold() for part in path.parts)

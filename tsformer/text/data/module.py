"""The DataModules of text."""

import logging
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain, compress
from operator import not_
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from tsformer.text.data import files
from tsformer.text.data.batches import IGNORE_INDEX, RaggedArray, collate_texts
from tsformer.text.data.samples import ENGLISH_TAGS, SAMPLE_PATH, generate_sentences
from tsformer.text.entities import OUTSIDE, find_words, split_tag
from tsformer.text.models.parts import TextNetwork
from tsformer.text.predictor import truncate_tokens
from tsformer_core.errors import require
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.io.text import map_to_canonical_labels
from tsformer_core.training import BatchData

log = logging.getLogger(__name__)

MAX_CLASS_COUNT = 30_000
DEFAULT_VOCAB_SIZE, DEFAULT_MAX_LENGTH = 8000, 512
Row = tuple[str, ...]


class TextData(BatchData):
    """The base of the text data modules. `{split}` in a path stands for train, val and test, of which train must exist.

    Args:
        val_share: The fraction of the training texts to validate on, if there is no file for that.
        batch_size: Texts in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split and the order.
    """

    paths: tuple[str, ...]

    def __init__(self, val_share: float = 0.05, batch_size: int = 64, workers: int = 0, seed: int = 0) -> None:
        super().__init__(batch_size, workers, seed)
        self.val_fraction = val_share

    def read_rows(self, *paths: str) -> Sequence[Row]:
        raise NotImplementedError

    def convert_sample(self, german: str, english: str, label: str) -> Row:
        raise NotImplementedError

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[RaggedArray, RaggedArray]:
        """Return the tokens and the targets."""
        raise NotImplementedError

    def iterate_texts(self) -> Iterator[str]:
        """Yield the texts that a tokenizer is trained on."""
        return (row[0] for row in self.splits["train"])

    @cached_property
    def splits(self) -> dict[str, Sequence[Row]]:
        splits = {split: self._read_split(split) for split in ("train", "val", "test")}
        require(splits["train"], f"there is no text in {self.paths[0]}")
        if not splits["val"]:  # by a hash of the text, so that duplicates are in the same split
            is_held_out = [
                zlib.crc32(row[0].encode(), self.seed) < self.val_fraction * 2**32 for row in splits["train"]
            ]
            if not all(is_held_out):
                splits["val"] = list(compress(splits["train"], is_held_out))
                splits["train"] = list(compress(splits["train"], map(not_, is_held_out)))
        log.info(", ".join(f"{len(rows):,} texts in {split}" for split, rows in splits.items()))
        return splits

    @property
    def prediction_rows(self) -> Sequence[Row]:
        return self.splits["test"] or self.splits["val"]

    @property
    def network(self) -> TextNetwork | None:
        """None without a trainer, and with a LightningModule that is not one of our tasks."""
        network = getattr(self.trainer and self.trainer.lightning_module, "network", None)
        return network if isinstance(network, TextNetwork) else None

    @property
    def vocabulary(self) -> Vocabulary:
        """The network's tokenizer. For your own module, one that is trained on this data."""
        return (
            self.default_vocabulary
            if self.network is None or self.network.vocabulary is None
            else self.network.vocabulary
        )

    @cached_property
    def default_vocabulary(self) -> Vocabulary:
        return Vocabulary.train(self.iterate_texts(), DEFAULT_VOCAB_SIZE, "bpe", "[START] $A [END]")

    @property
    def max_length(self) -> int:
        return DEFAULT_MAX_LENGTH if self.network is None else self.network.max_length

    def train_dataloader(self) -> DataLoader:
        return self._build_loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._build_loader("val")

    def test_dataloader(self) -> DataLoader:
        require(self.splits["test"], "there is no test file: put {split} in the path, or use `lightning validate`")
        return self._build_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self.build_index_dataloader(len(self.prediction_rows))

    def encode_column(self, rows: Sequence[Row], column: int, add_special_tokens: bool = True) -> Iterator[list[int]]:
        for start in range(0, len(rows), 10_000):
            yield from self.vocabulary.encode([row[column] for row in rows[start : start + 10_000]], add_special_tokens)

    def truncate_rows(self, rows: Iterator[list[int]]) -> RaggedArray:
        """Truncate each row to the network's maximum length."""
        max_length = self.max_length
        truncated = RaggedArray.from_rows(truncate_tokens(row, max_length) for row in rows)
        if count := (truncated.lengths == max_length).sum():
            log.info(f"{count:,} texts reach the network's limit of {max_length:,} tokens, and are truncated")
        return truncated

    def _read_split(self, split: str) -> Sequence[Row]:
        if self.paths[0] == SAMPLE_PATH:
            return [self.convert_sample(*sentence) for sentence in generate_sentences(split)]
        paths = [path.replace("{split}", split) for path in self.paths]
        exists = "{split}" in self.paths[0] and any(Path(path).expanduser().exists() for path in paths)
        return self.read_rows(*paths) if split == "train" or exists else []

    def _build_loader(self, split: str) -> DataLoader:
        tokens, targets = self.tokenize_rows(self.splits[split])
        lengths = np.maximum(tokens.lengths, targets.lengths)
        return self.build_dataloader(
            partial(collate_texts, tokens, targets), len(lengths), split == "train", lengths=lengths
        )


class PlainText(TextData):
    """Texts to model. They are concatenated, and split into sequences of equal length.

    Args:
        path: A text file, or `sample:sentences`.
        length: Tokens in a sequence.
        separator: The string between two texts in the file.
    """

    def __init__(self, path: str, length: int = 128, separator: str = "\n", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paths, self.length, self.separator = (path,), length, separator

    def read_rows(self, *paths: str) -> Sequence[Row]:
        return [(text,) for text in files.read_plain_texts(paths[0], self.separator)]

    def convert_sample(self, german: str, english: str, label: str) -> Row:
        return (english,)

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[RaggedArray, RaggedArray]:
        """For a model that predicts the next token, consecutive sequences overlap by one token."""
        max_length, eos = self.max_length, self.vocabulary.eos_token_ids[:1]
        overlap = getattr(self.trainer and self.trainer.lightning_module, "target_shift", 0)
        require(
            1 <= self.length <= max_length,
            f"the data's length, {self.length}, must be from 1 to the network's {max_length}",
        )
        tokens = RaggedArray.from_rows(
            row if row[-1:] == eos else row + eos for row in self.encode_column(rows, 0)
        ).tokens
        starts = np.arange(0, len(tokens) - overlap, self.length)
        sequences = RaggedArray(tokens, starts, np.minimum(self.length + overlap, len(tokens) - starts))
        return sequences, sequences


class ParallelText(TextData):
    """Texts and their translations, line by line. A batch holds sentences of similar length.

    Args:
        source: The file to translate from, or `sample:sentences`.
        target: The file to translate to.
    """

    def __init__(self, source: str, target: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paths = source, target

    def read_rows(self, *paths: str) -> Sequence[Row]:
        return files.read_pairs(*paths)

    def convert_sample(self, german: str, english: str, label: str) -> Row:
        return german, english

    def iterate_texts(self) -> Iterator[str]:
        return chain.from_iterable(self.splits["train"])

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[RaggedArray, RaggedArray]:
        targets = (
            row + self.vocabulary.eos_token_ids[:1] for row in self.encode_column(rows, 1, add_special_tokens=False)
        )
        return self.truncate_rows(self.encode_column(rows, 0)), self.truncate_rows(targets)


class LabelledText(TextData):
    """Texts with one label each.

    Args:
        path: A CSV file with the columns `text` and `label`, or `sample:sentences`.
    """

    def __init__(self, path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paths = (path,)

    def read_rows(self, *paths: str) -> Sequence[Row]:
        return files.read_labeled_texts(paths[0])

    def convert_sample(self, german: str, english: str, label: str) -> Row:
        return english, label

    @property
    def classes(self) -> tuple[str, ...]:
        canonical = map_to_canonical_labels(label for split in ("train", "val") for _, label in self.splits[split])
        classes = tuple(sorted(set(canonical.values())))
        require(len(classes) > 1, f"{self.paths[0]} needs texts of at least two classes")
        require(len(classes) <= MAX_CLASS_COUNT, f"{self.paths[0]} has more than {MAX_CLASS_COUNT:,} labels")
        return classes

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[RaggedArray, RaggedArray]:
        classes = getattr(self.network, "classes", None) or self.classes
        canonical = map_to_canonical_labels([*classes, *sorted({label for _, label in rows} - set(classes))])
        indices = {name: index for index, name in enumerate(classes)}
        unknown = set(canonical.values()) - set(classes)
        require(not unknown, f"{self.paths[0]} has labels that the model lacks, such as {min(unknown, default='')}")
        return self.truncate_rows(self.encode_column(rows, 0)), RaggedArray.from_rows(
            [indices[canonical[label]]] for _, label in rows
        )


class TaggedText(TextData):
    """Sentences with a tag for each word. Only the first token of a word has a target.

    Args:
        path: A CoNLL file, or `sample:sentences`. Each line has a word first and its tag last, and an empty line ends
            a sentence.
    """

    def __init__(self, path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paths = (path,)

    def read_rows(self, *paths: str) -> Sequence[Row]:
        return files.read_tagged_sentences(paths[0])

    def convert_sample(self, german: str, english: str, label: str) -> Row:
        return english.replace(".", " ."), ENGLISH_TAGS

    @property
    def classes(self) -> tuple[str, ...]:
        tags = {tag for split in ("train", "val") for _, row_tags in self.splits[split] for tag in row_tags.split()}
        require(1 < len(tags) <= MAX_CLASS_COUNT, f"{self.paths[0]} needs 2 to {MAX_CLASS_COUNT:,} distinct tags")
        return tuple(sorted(tags | set(map(_get_continuation_tag, tags))))

    def tokenize_rows(self, rows: Sequence[Row]) -> tuple[RaggedArray, RaggedArray]:
        indices = {name: index for index, name in enumerate(getattr(self.network, "classes", None) or self.classes)}
        tokens, targets = [], []
        for text, joined_tags in rows:
            encoding, tags = self.vocabulary.tokenizer.encode(text), joined_tags.split()
            starts = list(accumulate((len(word) + 1 for word in text.split(" ")), initial=0))
            tokens.append(encoding.ids)
            targets.append([IGNORE_INDEX] * len(encoding))
            for word in find_words(text, encoding):  # the tokenizer may split a word of the file, as at a hyphen
                index = bisect_right(starts, word.start) - 1
                tag = tags[index] if word.start == starts[index] else _get_continuation_tag(tags[index])
                require(tag in indices, f"{self.paths[0]} has tags that the model lacks, such as {tag}")
                targets[-1][word.token_index] = indices[tag]
        truncated_targets = RaggedArray.from_rows(truncate_tokens(row, self.max_length) for row in targets)
        return self.truncate_rows(iter(tokens)), truncated_targets


def _get_continuation_tag(tag: str) -> str:
    prefix, label = split_tag(tag)
    return f"I-{label}" if prefix == "B" and tag != OUTSIDE else tag

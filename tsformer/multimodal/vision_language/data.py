"""The DataModule of questions about images."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tsformer.multimodal.samples import resolve_sample_path
from tsformer.multimodal.vision_language.prompts import IMAGE_MARKER, PromptFormat
from tsformer.text.data.batches import IGNORE_INDEX
from tsformer_core.errors import InputError, require
from tsformer_core.io.delimited import read_rows
from tsformer_core.training.batches import Indices, Random
from tsformer_vision.data.examples import find_split
from tsformer_vision.data.images import load_image
from tsformer_vision.data.sources import Source
from tsformer_vision.datasets import Dataset, find_directory_split, read_text
from tsformer_vision.tasks import SplitData

COLUMNS = ("image", "question", "answer")
MAX_TABLE_BYTES = 2**30


class Question(NamedTuple):
    source: Source
    question: str
    answer: str


class Batch(NamedTuple):
    """(B, T) tokens, the (N, 3, Y, X) bytes of their images, and (B, T) targets: the answers, or IGNORE_INDEX."""

    tokens: Tensor
    images: Tensor
    targets: Tensor


class VisualQuestions(SplitData[Question]):
    """Questions about images, with their answers. All questions about one image are in the same split.

    Args:
        path: A CSV, JSON or JSON Lines file with the fields `image`, `question` and `answer`, or with LLaVA's
            `conversations`; a directory with a metadata.csv; or `sample:questions`. Images are relative to the file.
        swap_images: Give each held-out question the image of another, to measure how much the model uses images.
        batch_size: Questions in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split and the order.
    """

    noun = "questions"

    def __init__(
        self, path: str, swap_images: bool = False, batch_size: int = 16, workers: int = 0, seed: int = 0
    ) -> None:
        super().__init__(resolve_sample_path(path), batch_size, workers, seed)
        self.swap_images = swap_images

    def list_examples(self, path: Path) -> Dataset[Question]:
        table = path / "metadata.csv" if path.is_dir() else path
        require(table.is_file() and table.stat().st_size <= MAX_TABLE_BYTES, f"{table} must be a file of up to 1 GiB")
        dataset = Dataset[Question](path, {})
        for location, record in _read_records(table):
            image, question, answer = (str(record.get(name, "")).strip() for name in COLUMNS)
            require(image and answer, f"{table}, {location}: an example needs an image and an answer")
            name = Path(os.path.normpath(image.replace("\\", "/")))
            if not (table.parent / name).is_file():
                dataset.skipped.append(f"{table}, {location}: {image!r} was not found")
                continue
            split = (
                find_split(record.get("split", ""))
                or find_directory_split(Path(os.path.relpath(table.parent / name, table.parent)))
                or "train"
            )
            dataset.splits[split].append(Question(table.parent / name, question, answer))
        return dataset

    def scan(self, dataset: Dataset[Question]) -> None:
        dataset.read_examples(lambda example: (load_image(example.source, 32), example)[1])
        dataset.prepare_splits(self.seed)
        for examples in (dataset.splits[split] for split in ("val", "test") if self.swap_images):
            sources = list(dict.fromkeys(example.source for example in examples))
            sources = [sources[index] for index in np.random.default_rng(self.seed).permutation(len(sources))]
            replacements = dict(zip(sources, sources[1:] + sources[:1], strict=True))
            examples[:] = [example._replace(source=replacements[example.source]) for example in examples]

    def collate(self, examples: list[Question], weights: Tensor, rng: Random, is_training: bool) -> Batch:
        tokens, images, targets = [], list[Any](), []
        for (source, question, answer), weight in zip(examples, weights, strict=True):
            prompt, pixels = self.prompt_format.encode_prompt(question, source)
            require(
                len(prompt) < self.max_length,
                f"a question about {source} exceeds the model's {self.max_length:,} tokens",
            )
            row = torch.tensor(prompt + self.prompt_format.encode_answer(answer))[: self.max_length + 1]
            tokens.append(row[:-1])
            images.append(pixels)
            targets.append(row.where((torch.arange(len(row)) >= len(prompt)) & (weight > 0), IGNORE_INDEX)[1:])
        return Batch(
            pad_sequence(tokens, True, IGNORE_INDEX), torch.cat(images), pad_sequence(targets, True, IGNORE_INDEX)
        )

    def collect_inputs(self, path: Path) -> Sequence[Question]:
        return self.dataset.splits["test"] or self.dataset.splits["val"]

    def _bind_split(self, split: str) -> Callable[[Indices, Random], Batch]:
        network = self.task.network
        self.prompt_format, self.max_length = PromptFormat.from_network(network), network.language_model.max_length
        return super()._bind_split(split)


def _read_records(table: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the fields of each example. Each turn of a conversation is an example of its own."""
    text = read_text(table)
    if table.suffix.lower() not in (".json", ".jsonl"):

        def is_header(row: list[str]) -> bool:
            return set(COLUMNS) <= {cell.lower() for cell in row}

        rows = read_rows(str(table), text, is_header)
        first = next((index for index, (_, row) in enumerate(rows) if is_header(row)), None)
        require(first is not None, f"{table} needs a header with the columns {', '.join(COLUMNS)}")
        header = [cell.lower() for cell in rows[first or 0][1]]
        for line, row in rows[(first or 0) + 1 :]:
            record = dict(zip(header, row, strict=True))
            require(header[-1] or not row[-1], f"{table}, line {line} has more cells than the header: quote its text")
            if not is_header(row):
                yield f"line {line}", record
        return
    try:
        records = (
            json.loads(text) if text.lstrip()[:1] == "[" else [json.loads(x) for x in text.split("\n") if x.strip()]
        )
        for number, record in enumerate(records, 1):
            turns = [turn["value"].replace(IMAGE_MARKER, "") for turn in record.get("conversations", ())]
            pairs = [{"question": q, "answer": a} for q, a in zip(turns[::2], turns[1::2], strict=True)]
            yield from ((f"record {number}", record | pair) for pair in pairs or [{}])
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f"cannot read {table} as JSON records of {', '.join(COLUMNS)}: {error}") from error

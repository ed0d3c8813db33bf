"""The LightningModules of text. Each minimizes a cross-entropy over tokens or classes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import sacrebleu
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.text.data.batches import IGNORE_INDEX, Batch
from tsformer.text.data.module import LabelledText, ParallelText, PlainText, TaggedText, TextData
from tsformer.text.entities import Entity, find_spans
from tsformer.text.models.architectures import Decoder, Encoder, EncoderDecoder
from tsformer.text.models.parts import TextNetwork
from tsformer.text.predictor import KIND, Predictor, truncate_tokens
from tsformer_core import kernels
from tsformer_core.context import EMPTY
from tsformer_core.errors import InputError, require
from tsformer_core.generation.vocabulary import TokenizerMethod, Vocabulary
from tsformer_core.training import Task
from tsformer_core.training.batches import PADDING_INDEX
from tsformer_core.training.predictions import gather


class TextTask(Task):
    """The base of the text tasks. The loss is a mean over all tokens of a step, whichever device holds them.

    Args:
        network: The model.
        tokenizer: For a network that has none: `bpe` or `wordpiece` to train one on the data, or a tokenizer.json.
        label_smoothing: The fraction of each target that is spread over all tokens.
    """

    kind = KIND
    metrics = ("loss", "accuracy")
    network_class: ClassVar[type[TextNetwork]]
    data_class: ClassVar[type[TextData]]
    target_shift: ClassVar[int] = 0
    network: Any

    def __init__(
        self,
        network: TextNetwork,
        tokenizer: TokenizerMethod | str = "bpe",
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        require(
            isinstance(network, self.network_class),
            f"{type(self).__name__} needs a network of the class {self.network_class.__name__}",
        )
        super().__init__(network, **kwargs)
        self.tokenizer, self.label_smoothing = tokenizer, label_smoothing

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return (N, K) logits and their (N,) targets. The loss skips targets of IGNORE_INDEX."""
        raise NotImplementedError

    def predict_columns(self, texts: Sequence[str]) -> dict[str, Any]:
        """Return the columns that `lightning predict` writes beside the texts."""
        raise InputError(f"{type(self).__name__} has nothing to predict: give `tsformer generate` a prompt")

    def build_predictor(self) -> Predictor:
        return Predictor(self.network, str(self.trainer.precision))

    def setup(self, stage: str) -> None:
        if not isinstance(self.data, TextData):
            return
        require(
            isinstance(self.data, self.data_class),
            f"{type(self).__name__} needs data of the class {self.data_class.__name__}",
        )
        if stage == "fit":
            with torch.random.fork_rng(devices=[]):  # new layers are initialized identically on any number of devices
                torch.default_generator.manual_seed(self.seed)
                self.adapt_network()

    def convert_batch(self, batch: Any) -> Batch:
        """Accept token ids from any DataLoader, as `tokens` or `(tokens, targets)`. A negative id is padding."""
        if isinstance(batch, Batch):
            return batch
        parts = [batch] if isinstance(batch, Tensor) else list(batch)
        has_enough = len(parts) == 2 or (len(parts) == 1 and self.data_class is PlainText)
        require(
            has_enough and all(isinstance(part, Tensor) for part in parts),
            f"{type(self).__name__} needs batches of (tokens, targets) tensors",
        )
        tokens, targets = (part.long().clamp(min=IGNORE_INDEX).reshape(len(part), -1) for part in (parts[0], parts[-1]))
        return Batch(tokens, targets, [], torch.randint(2**31, (len(tokens),)).tolist())

    def adapt_network(self) -> None:
        if self.network.vocabulary is None:
            network, tokenizer = self.network, self.tokenizer
            if tokenizer in ("bpe", "wordpiece"):
                vocabulary = Vocabulary.train(
                    self.data.iterate_texts(), network.embed.num_embeddings, tokenizer, network.input_template
                )  # type: ignore[arg-type]
            else:
                vocabulary = Vocabulary.from_file(tokenizer, network.input_template)
            # WordPiece's training breaks ties at random, so all processes take that of rank 0.
            network.set_vocabulary(Vocabulary.from_config(self.trainer.strategy.broadcast(vocabulary.get_config())))

    def get_metadata(self) -> dict[str, Any]:
        return Predictor(self.network).get_metadata() if self.network.vocabulary else {"vocabulary": None}

    def load_metadata(self, metadata: dict[str, Any]) -> None:
        self.network.vocabulary = metadata["vocabulary"] and Vocabulary.from_config(metadata["vocabulary"])

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        logits, targets = self.compute_outputs(self.convert_batch(batch))
        total = F.cross_entropy(
            logits.float(), targets, ignore_index=IGNORE_INDEX, reduction="sum", label_smoothing=self.label_smoothing
        )
        return total, (targets != IGNORE_INDEX).sum()

    def validation_step(self, batch: Batch, index: int) -> None:
        self.log_scores("val", self.convert_batch(batch))

    def test_step(self, batch: Batch, index: int) -> None:
        self.log_scores("test", self.convert_batch(batch))

    def predict_step(self, batch: Any, index: int) -> pd.DataFrame:
        texts = self.get_texts(batch)
        return pd.DataFrame({"text": texts} | self.predict_columns(texts))

    def get_texts(self, batch: Any) -> Sequence[str]:
        texts: Any = (
            [self.data.prediction_rows[index][0] for index in batch] if isinstance(self.data, TextData) else batch
        )
        require(all(isinstance(text, str) for text in texts), "to predict, a DataLoader must yield batches of strings")
        return texts

    def log_scores(self, stage: str, batch: Batch) -> Tensor:
        """Return the (N,) predictions."""
        logits, targets = self.compute_outputs(batch)
        predictions = logits.argmax(1)
        scores = {
            "loss": F.cross_entropy(logits.float(), targets, ignore_index=IGNORE_INDEX, reduction="none"),
            "accuracy": predictions == targets,
        }
        self.log_means(stage, scores, targets != IGNORE_INDEX)
        return predictions


class LanguageModelTask(TextTask):
    """Predicts each next token. As in transformers, `targets` are the tokens themselves, and the task shifts them."""

    network_class, data_class, target_shift = Decoder, PlainText, 1

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x = self.network.decode(batch.tokens[:, :-1].clamp(min=0), None, EMPTY)
        x, targets = kernels.select_rows(x, batch.targets[:, 1:], IGNORE_INDEX)
        return self.network.compute_logits(x), targets

    def predict_columns(self, texts: Sequence[str]) -> dict[str, Any]:
        return {"continuation": self.build_predictor().complete(texts)}


class MaskedLanguageTask(TextTask):
    """Predicts masked tokens (Devlin et al., 2019). Of those, 10% stay unchanged and 10% become random tokens.

    Args:
        hidden: The fraction of the tokens to mask.
    """

    network_class, data_class = Encoder, PlainText

    def __init__(self, network: TextNetwork, hidden: float = 0.15, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        require(not self.network.classes, "this encoder is a classifier, and has no language modeling head")
        self.mask_ratio = hidden

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        tokens, vocabulary = batch.tokens, self.network.vocabulary
        require(
            vocabulary is not None, "masking needs the network's vocabulary: call network.set_vocabulary(vocabulary)"
        )
        draws = np.stack([np.random.default_rng(seed).random((tokens.size(1), 3), np.float32) for seed in batch.seeds])
        selection, corruption, replacement = kernels.copy_to_device(torch.from_numpy(draws), tokens.device).unbind(2)
        is_special = (
            batch.targets[..., None] == kernels.get_constant((IGNORE_INDEX, *vocabulary.special_token_ids), tokens)
        ).any(-1)
        is_masked = ~is_special & (selection < self.mask_ratio)
        replaced = torch.where(
            corruption < 0.8, vocabulary.mask_token_id, (replacement.double() * len(vocabulary)).long()
        )
        x = self.network.encode(
            replaced.where(is_masked & (corruption < 0.9), tokens.clamp(min=0)), tokens != IGNORE_INDEX
        )
        # The host selects the rows from its own draws, so it need not wait for the device.
        rows = kernels.copy_to_device(torch.from_numpy(np.flatnonzero(draws[..., 0] < self.mask_ratio)), tokens.device)
        return self.network.compute_logits(x.flatten(0, 1)[rows]), tokens.where(is_masked, IGNORE_INDEX).flatten()[rows]


class TextClassificationTask(TextTask):
    """Gives each text one label. The head follows the data's classes."""

    network_class, data_class = Encoder, LabelledText

    def adapt_network(self) -> None:
        super().adapt_network()
        if self.network.classes != self.data.classes or self.network.classify_tokens:
            self.network.set_classes(self.data.classes)

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.network(batch.tokens.clamp(min=0), batch.tokens != IGNORE_INDEX), batch.targets[:, 0]

    def predict_columns(self, texts: Sequence[str]) -> dict[str, Any]:
        best = self.build_predictor().classify(texts)
        return {"label": [label for label, _ in best], "probability": [probability for _, probability in best]}


class TokenClassificationTask(TextTask):
    """Tags each word, as in named entity recognition. F1 counts the entities whose span and label are both correct."""

    network_class, data_class = Encoder, TaggedText

    def __init__(self, network: TextNetwork, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.entity_counts = np.zeros(2)  # the correct entities, and the predicted plus the reference ones

    def adapt_network(self) -> None:
        super().adapt_network()
        if not (self.network.classify_tokens and set(self.data.classes) <= set(self.network.classes)):
            self.network.set_classes(self.data.classes, classify_tokens=True)

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        require(self.network.classify_tokens, "with your own data, the network needs classes and classify_tokens=True")
        logits = self.network(batch.tokens.clamp(min=0), batch.tokens != IGNORE_INDEX)
        return logits.flatten(0, 1), batch.targets.flatten()

    def predict_step(self, batch: Any, index: int) -> pd.DataFrame:
        predictor = self.build_predictor()
        rows = [(text, *entity) for text in self.get_texts(batch) for entity in predictor.tag(text)]
        return pd.DataFrame(rows, columns=["text", *Entity._fields])

    def log_scores(self, stage: str, batch: Batch) -> Tensor:
        predictions = super().log_scores(stage, batch).view_as(batch.targets)
        for predicted_row, target_row in zip(predictions.cpu(), batch.targets.cpu(), strict=True):
            predicted, expected = (
                set(find_spans(self.network.classes[index] for index in row[target_row != IGNORE_INDEX].tolist()))
                for row in (predicted_row, target_row)
            )
            self.entity_counts += len(predicted & expected), len(predicted) + len(expected)
        return predictions

    def on_validation_epoch_end(self) -> None:
        self._log_f1("val")

    def on_test_epoch_end(self) -> None:
        self._log_f1("test")

    def _log_f1(self, stage: str) -> None:
        (correct_count, total_count), self.entity_counts = np.sum(gather(self.entity_counts), 0), np.zeros(2)
        self.log(f"{stage}_f1", float(2 * correct_count / max(total_count, 1)), prog_bar=True)


class TranslationTask(TextTask):
    """Predicts each next token of a translation. BLEU is sacrebleu's, on the text as the files have it.

    Args:
        beams: The beam width in tests and predictions. Validation is greedy.
    """

    network_class, data_class = EncoderDecoder, ParallelText

    def __init__(self, network: TextNetwork, beams: int = 4, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.beams = beams
        self.translations: list[tuple[str, str]] = []

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs = F.pad(
            batch.targets[:, :-1].clamp(min=0), (1, 0), value=getattr(self.network.vocabulary, "bos_token_id", 0)
        )
        x = self.network.decode(
            inputs, None, self.network.encode(batch.tokens.clamp(min=0), batch.tokens != IGNORE_INDEX)
        )
        x, targets = kernels.select_rows(x, batch.targets, IGNORE_INDEX)
        return self.network.compute_logits(x), targets

    def predict_columns(self, texts: Sequence[str]) -> dict[str, Any]:
        return {"translation": self._translate(texts, self.beams)}

    def log_scores(self, stage: str, batch: Batch) -> Tensor:
        # BLEU needs the reference texts, so a batch from another data module has no pairs.
        if pairs := [self.data.splits[stage][index] for index in batch.indices if index != PADDING_INDEX]:
            hypotheses = self._translate([source for source, _ in pairs], self.beams if stage == "test" else 1)
            self.translations += zip(hypotheses, (reference for _, reference in pairs), strict=True)
        return super().log_scores(stage, batch)

    def on_validation_epoch_end(self) -> None:
        self._log_bleu("val")

    def on_test_epoch_end(self) -> None:
        self._log_bleu("test")

    def _translate(self, texts: Sequence[str], beams: int) -> list[str]:
        """The length limit is fixed, so that a translation does not depend on the others in its batch."""
        sources = [truncate_tokens(row, self.network.max_length) for row in self.network.vocabulary.encode(texts)]
        return self.build_predictor().complete_from_tokens(sources, min(self.network.max_length, 512), beams=beams)

    def _log_bleu(self, stage: str) -> None:
        pairs, self.translations = [pair for shard in gather(self.translations) for pair in shard], []
        if pairs:
            hypotheses, references = zip(*pairs, strict=True)
            self.log(f"{stage}_bleu", sacrebleu.corpus_bleu(hypotheses, [references]).score, prog_bar=True)

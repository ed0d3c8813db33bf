"""The LightningModule that trains a vision-language model."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.multimodal.vision_language.data import VisualQuestions
from tsformer.multimodal.vision_language.network import VisionLanguageModel
from tsformer.multimodal.vision_language.predictor import VisionLanguagePredictor
from tsformer.text.data.batches import IGNORE_INDEX
from tsformer_core import kernels
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_vision.tasks import PredictorTask


class VisionLanguageTask(PredictorTask):
    """Predicts the tokens of each answer. `accuracy` is the fraction of answers that greedy decoding matches exactly.

    A language model without a tokenizer gets one that is trained on the data.
    """

    kind = VisionLanguagePredictor.kind
    metrics = ("loss", "accuracy")
    network: VisionLanguageModel

    def __init__(self, network: VisionLanguageModel, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.predictor = VisionLanguagePredictor(network)

    def adapt_to_data(self, data: VisualQuestions) -> None:
        if (model := self.network.language_model).vocabulary is None:
            texts = (f"Question: {x.question}\nAnswer: {x.answer}" for x in data.dataset.splits["train"])
            with torch.random.fork_rng(devices=[]):  # the embedding is initialized identically on any number of devices
                torch.default_generator.manual_seed(self.seed)
                model.set_vocabulary(Vocabulary.train(texts, model.embed.num_embeddings, "bpe", model.input_template))

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        logits, targets = self._compute_outputs(batch)
        return F.cross_entropy(logits, targets, ignore_index=IGNORE_INDEX, reduction="sum"), (targets >= 0).sum()

    def log_scores(self, stage: str, batch: Any) -> None:
        (logits, targets), is_answer = self._compute_outputs(batch), batch[2] >= 0
        losses = F.cross_entropy(logits, targets, ignore_index=IGNORE_INDEX, reduction="none")
        self.log_means(stage, {"loss": losses}, targets >= 0)
        is_wrong = torch.zeros_like(is_answer).masked_scatter(is_answer, (logits.argmax(1) != targets)[targets >= 0])
        self.log_means(stage, {"accuracy": ~is_wrong.any(1)}, is_answer.any(1))

    def _compute_outputs(self, batch: Any) -> tuple[Tensor, Tensor]:
        tokens, pixels, targets = batch
        x = self.network.decode(tokens, self.network.preprocessing.normalize(pixels))
        x, targets = kernels.select_rows(x, targets, IGNORE_INDEX)
        return self.network.language_model.compute_logits(x).float(), targets

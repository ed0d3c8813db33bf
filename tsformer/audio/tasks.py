"""The LightningModules of audio."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchmetrics.functional.text import word_error_rate

from tsformer.audio.classifier import AudioPredictor
from tsformer.audio.data.module import AudioData, Batch, SpeechData
from tsformer.audio.models.ast import AST
from tsformer.audio.models.encoder import AudioClassifier, CTCModel
from tsformer.audio.transcriber import Transcriber
from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.training.labels import LabelTask
from tsformer_vision.tasks import PredictorTask


def convert_batch(batch: Any) -> Batch:
    """Accept `(waveforms, targets)` or `(waveforms, lengths, targets)` from any DataLoader."""
    if isinstance(batch, Batch):
        return batch
    require(len(batch) in (2, 3), "a batch must be (waveforms, targets) or (waveforms, lengths, targets)")
    waveforms, weights = batch[0], torch.ones_like(batch[0][:, 0], dtype=torch.float32)
    return Batch(waveforms, batch[1] if len(batch) == 3 else weights.long() * waveforms.size(1), batch[-1], weights)


class AudioClassificationTask(LabelTask, PredictorTask):
    """Gives each recording one label. With `AudioData`, the head follows the data's classes.

    Args:
        network: The classifier. Training reads the start of a recording that is too long for its encoder.
        label_smoothing: The fraction of each target that is spread over all classes.
    """

    kind = AudioPredictor.kind
    network: AudioClassifier

    def __init__(self, network: AudioClassifier, label_smoothing: float = 0.1, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.label_smoothing = label_smoothing
        self.predictor = AudioPredictor(network, class_names=list(map(str, range(network.head.out_features))))

    def adapt_to_data(self, data: AudioData) -> None:
        require(not data.has_transcripts, "AudioClassificationTask needs AudioData")
        if self.predictor.class_names != data.dataset.class_names:
            self.predictor.class_names = data.dataset.class_names
            self.network.reset_head(len(data.dataset.class_names))

    def compute_outputs(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        (waveforms, lengths, labels, weights), limit = convert_batch(batch), self.network.encoder.max_length
        logits = self.network(waveforms[:, :limit], lengths.clamp(max=limit))
        return logits, self.encode_labels(labels, self.predictor.class_names), weights


class SpeechRecognitionTask(PredictorTask):
    """Minimizes the CTC loss per token, and logs the word error rate of greedy decoding. Targets are strings.

    Args:
        network: The model. With `SpeechData`, a BPE tokenizer of up to its `tokens` is trained on the transcripts.
        tokenizer: A tokenizer.json to use instead.
    """

    kind = Transcriber.kind
    metrics = ("loss", "wer")
    network: CTCModel

    def __init__(self, network: CTCModel, tokenizer: str | None = None, **kwargs: Any) -> None:
        require(
            not isinstance(network.encoder, AST),
            "CTC needs a token for each time: use a Conformer or Whisper's encoder",
        )
        super().__init__(network, **kwargs)
        self.predictor = Transcriber(network)
        if tokenizer:
            self._set_vocabulary(Vocabulary.from_file(tokenizer, "$A"))

    def adapt_to_data(self, data: SpeechData) -> None:
        require(data.has_transcripts, "SpeechRecognitionTask needs SpeechData")
        if self.predictor.vocabulary is None:
            texts = (f" {recording.target}" for recording in data.dataset.splits["train"])
            self._set_vocabulary(Vocabulary.train(texts, self.network.blank_index, "bpe", "$A"))

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = convert_batch(batch)
        losses, token_counts = self._compute_losses(batch, *self.network(batch.waveforms, batch.lengths))
        return (losses * batch.weights).sum(), (token_counts * batch.weights).sum()

    def log_scores(self, stage: str, batch: Any) -> None:
        batch = convert_batch(batch)
        outputs = self.network(batch.waveforms, batch.lengths)
        losses, token_counts = self._compute_losses(batch, *outputs)
        self.log_means(stage, {"loss": losses / token_counts}, token_counts * batch.weights)
        texts = map(self.predictor.vocabulary.decode, self.network.decode_greedily(*outputs))
        references = [text if text.strip() else "<empty>" for text in batch.targets]
        rates = [word_error_rate(text.strip() or "<empty>", x) for text, x in zip(texts, references, strict=True)]
        word_counts = losses.new_tensor([len(text.split()) for text in references])
        self.log_means(stage, {"wer": torch.stack(rates).to(losses.device)}, word_counts * batch.weights)

    def _set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.predictor.vocabulary = vocabulary
        with torch.random.fork_rng(devices=[]):  # the head is initialized identically on any number of devices
            torch.default_generator.manual_seed(self.seed)
            self.network.reset_head(len(vocabulary))

    def _compute_losses(self, batch: Batch, logits: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B,) losses and token counts. A leading space gives the first word the tokens of any other."""
        require(self.predictor.vocabulary, "with your own data, the task needs a `tokenizer`")
        rows = self.predictor.vocabulary.encode([f" {text}".rstrip() for text in batch.targets], False)
        targets = pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True)
        targets, counts = (
            kernels.copy_to_device(x, logits.device) for x in (targets, torch.tensor(list(map(len, rows))))
        )
        log_probabilities, blank = logits.float().log_softmax(2).transpose(0, 1), self.network.blank_index
        losses = F.ctc_loss(
            log_probabilities, targets, attention_mask.sum(1), counts, blank, "none", zero_infinity=True
        )
        return losses, counts.clamp(min=1)

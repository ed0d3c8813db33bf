"""Transcribes recordings. It needs no Lightning, and pandas only for a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from tsformer.audio.data.files import (
    AudioInput,
    Recordings,
    get_recording_name,
)
from tsformer.audio.data.inputs import collect_recordings
from tsformer.audio.models.encoder import CTCModel
from tsformer.audio.models.weights import convert_whisper
from tsformer.audio.segments import map_segments
from tsformer_core.errors import require
from tsformer_core.generation import Constraints, DecodeState, Prompt, Sampling, generate_sequences
from tsformer_core.generation.decoding import validate_logits
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.io.weights import HubConfig, read_hub_config, read_hub_weights, read_json
from tsformer_core.predictor import BasePredictor

if TYPE_CHECKING:
    import pandas as pd

MAX_SILENCE_AMPLITUDE = 1e-4
WHISPER_KEYS = (
    "decoder_start_token_id no_timestamps_token_id lang_to_id task_to_id suppress_tokens begin_suppress_tokens"
)


@dataclass
class Transcriber(BasePredictor[Recordings, "pd.DataFrame"]):
    """Transcribes recordings with `Whisper` or a `CTCModel`.

    Attributes:
        network: The model.
        precision: Lightning's name for the precision, or `auto`.
        batch_size: Segments in a forward pass.
        vocabulary: The tokenizer.
        generation_config: Whisper's special and suppressed tokens, with the keys of transformers.
    """

    kind = "speech-recognition"
    network: Any
    precision: str = "32-true"
    batch_size: int = 8
    vocabulary: Any = None
    generation_config: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_hub(cls, model: str, config: HubConfig | None = None) -> Self:
        """Load Whisper by its hub name or directory. `config` is its config.json, if it has already been read."""
        config = config or read_hub_config(model)
        require(
            config.get("model_type") == "whisper", f"{model} is of the type {config.get('model_type')}, not whisper"
        )
        directory, weights = read_hub_weights(model)
        settings = read_json(directory / "generation_config.json")
        require("no_timestamps_token_id" in settings, f"{model} lacks a generation_config.json with Whisper's tokens")
        settings = {key: value for key in WHISPER_KEYS.split() if (value := settings.get(key)) is not None}
        vocabulary = Vocabulary.from_directory(directory, config)
        return cls(convert_whisper(config, weights), vocabulary=vocabulary, generation_config=settings)

    @classmethod
    def from_metadata(cls, network: Any, metadata: dict[str, Any]) -> Self:
        vocabulary = Vocabulary.from_config(metadata["vocabulary"])
        return cls(network, vocabulary=vocabulary, generation_config=metadata["generation_config"])

    def get_metadata(self) -> dict[str, Any]:
        return {"vocabulary": self.vocabulary.get_config(), "generation_config": self.generation_config}

    def predict(self, inputs: Recordings, **options: Any) -> "pd.DataFrame":
        """Return the table of `tsformer.transcribe`, which documents `language`, `translate` and `beams`."""
        return self.tabulate(collect_recordings(inputs), **options)

    def tabulate(self, recordings: Sequence[AudioInput], **options: Any) -> "pd.DataFrame":
        return tabulate_transcripts(*self.transcribe(recordings, **options))

    def transcribe(
        self, recordings: Sequence[AudioInput], language: str | None = None, translate: bool = False, beams: int = 1
    ) -> tuple[dict[str, str], list[str]]:
        """Return the text of each readable recording by its name, and a message for each other one."""
        languages = [name.strip("<|>") for name in self.generation_config.get("lang_to_id", ())]
        is_ctc = isinstance(self.network, CTCModel)
        require(not is_ctc or beams == 1, "--beams applies only to Whisper")
        is_default = not translate and language in (None, None if is_ctc else "en")
        require(languages or is_default, "--language and --translate need a multilingual Whisper model")
        require(
            is_default or language in (None, *languages), f"--language must be one of {', '.join(sorted(languages))}"
        )

        def transcribe_segments(waveforms: Tensor, lengths: Tensor) -> list[str]:
            if is_ctc:
                logits, attention_mask = self.network(waveforms, lengths)
                rows = self.network.decode_greedily(validate_logits(logits), attention_mask)
            else:
                rows = self._generate_tokens(waveforms, language, translate, beams)
            is_audible = (waveforms.abs().amax(1) > MAX_SILENCE_AMPLITUDE).tolist()  # Whisper invents words in silence
            return [
                self.vocabulary.decode(row).strip() if audible else ""
                for row, audible in zip(rows, is_audible, strict=True)
            ]

        skipped = list[str]()
        texts = map_segments(self, transcribe_segments, recordings, skipped)
        return {get_recording_name(recordings[i], i): " ".join(filter(None, x)) for i, x in texts.items()}, skipped

    def _generate_tokens(self, waveforms: Tensor, language: str | None, translate: bool, beams: int) -> list[list[int]]:
        """The prompt is the start token, for a multilingual model the language and the task, and <|notimestamps|>."""
        config, context = self.generation_config, self.network.encode(waveforms)

        def repeat_token(token: int) -> Tensor:
            return waveforms.new_full((len(waveforms), 1), token, dtype=torch.long)

        parts = [repeat_token(config["decoder_start_token_id"])]
        if languages := config.get("lang_to_id"):
            if language:
                parts.append(repeat_token(languages[f"<|{language}|>"]))
            else:
                logits = DecodeState(Prompt(self.network, parts[0], None, context), 0).compute_logits(parts[0])
                candidates = parts[0].new_tensor(list(languages.values()))
                parts.append(candidates[logits[..., candidates].argmax(2)])
            parts.append(repeat_token(config["task_to_id"]["translate" if translate else "transcribe"]))
        tokens = torch.cat([*parts, repeat_token(config["no_timestamps_token_id"])], 1)
        constraints = Constraints(
            config.get("suppress_tokens", ()), config.get("begin_suppress_tokens", ()), tokens.size(1) + 1
        )
        prompt, max_tokens = Prompt(self.network, tokens, None, context), self.network.max_length - tokens.size(1)
        return generate_sequences(
            prompt, max_tokens, self.vocabulary.eos_token_ids, Sampling(constraints=constraints), beams
        )


def tabulate_transcripts(texts: dict[str, str], skipped: list[str]) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(texts.items(), columns=["path", "text"], dtype=object)
    table.attrs["skipped"] = skipped
    return table

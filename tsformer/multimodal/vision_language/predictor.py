"""Answers questions about images. It needs no Lightning."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from tsformer.multimodal.vision_language.network import VisionLanguageModel
from tsformer.multimodal.vision_language.prompts import PromptFormat
from tsformer.multimodal.vision_language.weights import load_from_hub
from tsformer.text.predictor import Predictor
from tsformer_core.generation import GREEDY, Sampling
from tsformer_core.inference import get_device, run_inference
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.weights import HubConfig
from tsformer_core.predictor import BasePredictor
from tsformer_vision.data.images import ImageInput
from tsformer_vision.data.preprocessing import Preprocessing


@dataclass
class VisionLanguagePredictor(BasePredictor[Sequence[tuple[ImageInput | None, str]], list[str]]):
    """Generates text from an image and a prompt.

    Attributes:
        network: The model, which carries its vocabulary and its preprocessing.
        precision: Lightning's name for the precision, or `auto`.
    """

    kind = "vision-language"
    network: VisionLanguageModel
    precision: str = "32-true"

    @classmethod
    def open(cls, model: PathLike) -> Self:
        """Read a checkpoint, or else SmolVLM by its hub name or directory."""
        path = Path(model).expanduser()
        return cls.load(path) if is_checkpoint_name(path) else cls.from_hub(str(model))

    @classmethod
    def from_hub(cls, name: str, config: HubConfig | None = None) -> Self:
        """`config` is the model's config.json, if it has already been read."""
        return cls(load_from_hub(name, config))

    @classmethod
    def from_metadata(cls, network: VisionLanguageModel, metadata: dict[str, Any]) -> Self:
        Predictor.from_metadata(network.language_model, metadata)
        network.preprocessing = Preprocessing(**metadata["preprocessing"])
        return cls(network)

    def get_metadata(self) -> dict[str, Any]:
        return Predictor(self.network.language_model).get_metadata() | {
            "preprocessing": asdict(self.network.preprocessing)
        }

    def predict(self, inputs: Sequence[tuple[ImageInput | None, str]], **options: Any) -> list[str]:
        """Return the answer for each image and question. The options are those of `stream`."""
        return ["".join(self.stream(question, image, **options)) for image, question in inputs]

    def tabulate(self, examples: Sequence[Any]) -> pd.DataFrame:
        """Return the table of `lightning predict`, for examples with a `source` and a `question`."""
        inputs = [(example.source, example.question) for example in examples]
        table = pd.DataFrame(inputs, columns=["image", "question"]).astype(str)
        return table.assign(answer=self.predict(inputs))

    def stream(
        self,
        prompt: str,
        image: ImageInput | None,
        max_tokens: int = 100,
        sampling: Sampling = GREEDY,
        beams: int = 1,
        seed: int = 0,
    ) -> Iterator[str]:
        """Yield the answer as it is generated, without its leading space."""
        predictor, device = Predictor(self.network.language_model, self.precision), get_device(self.network)
        tokens, pixels = PromptFormat.from_network(self.network).encode_prompt(prompt, image)
        predictor.validate_length(len(tokens))
        with run_inference(self.network, self.precision):
            images: Tensor | None = None if pixels is None else self.network.preprocessing.normalize(pixels.to(device))
            embeddings = self.network.embed_inputs(torch.tensor([tokens], device=device), images)
        tokens = [tokens[-1] if token < 0 else token for token in tokens]
        if beams > 1:
            return _strip_leading_space(
                iter(predictor.complete_from_tokens([tokens], max_tokens, sampling, beams, seed, embeddings))
            )
        return _strip_leading_space(predictor.stream_from_tokens(tokens, max_tokens, sampling, None, seed, embeddings))


def _strip_leading_space(chunks: Iterator[str]) -> Iterator[str]:
    yield next(filter(str.strip, chunks), "").lstrip()
    yield from chunks


def pretrained(name: str) -> VisionLanguageModel:
    """Return a vision-language model with its tokenizer, for a config to fine-tune.

    Args:
        name: A checkpoint, or the hub name or the directory of a SmolVLM model.
    """
    return VisionLanguagePredictor.open(name).network.train()

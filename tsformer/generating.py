"""`generate` and `stream`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsformer.loading import load_hub_predictor, load_predictor
from tsformer.text.models.architectures import Encoder
from tsformer.text.predictor import Predictor
from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.generation import Sampling
from tsformer_core.generation.decoding import validate_beam_count
from tsformer_core.inference import quicken
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike

if TYPE_CHECKING:
    from tsformer_vision.data.images import ImageInput


def generate(model: PathLike, prompt: str, **options: Any) -> str:
    """Return the text that a model generates after `prompt`. The options are those of `stream`."""
    return "".join(stream(model, prompt, **options))


def stream(
    model: PathLike,
    prompt: str,
    *,
    image: "ImageInput | None" = None,
    image_size: int | None = None,
    max_tokens: int = 100,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    repetition_penalty: float = 1.0,
    beams: int = 1,
    draft: PathLike | None = None,
    chat: bool = False,
    seed: int = 0,
    precision: str = "32-true",
    int8: bool = False,
) -> Iterator[str]:
    """Yield the text that a model generates after `prompt`. An encoder fills in each [MASK], or gives its labels.

    Args:
        model: A checkpoint, or the hub name or the directory of a pretrained model.
        prompt: The text to continue or to translate.
        image: For a vision-language model: a file, a PIL image, encoded bytes or an array of pixels.
        image_size: The longer side that SmolVLM resizes the image to: by default 2048. 512 is one tile, and far faster.
        max_tokens: The maximum number of new tokens. A decoder also stops when its context is full.
        temperature: Divides the logits. 0 is greedy decoding.
        top_k: Sample only from this many most probable tokens.
        top_p: Sample only from the smallest set of most probable tokens that has this total probability.
        repetition_penalty: Above 1, lowers the scores of tokens that are already in the text.
        beams: Above 1, the width of a beam search, whose result is yielded as one string.
        draft: A smaller model with the same vocabulary, for speculative decoding. It does not change the distribution.
        chat: Apply the model's chat template to the prompt. A vision-language model always has its own format.
        seed: The seed of sampling.
        precision: `32-true`, `bf16-mixed`, `16-mixed` or `auto`. Half precision is faster, and may change the text.
        int8: Quantize the weights to 8 bits. It may change the text.

    Raises:
        InputError: The model, the prompt or an option is wrong.
    """
    sampling = Sampling(temperature, top_k, top_p, repetition_penalty)
    validate_beam_count(beams)
    require(beams == 1 or draft is None, "beam search takes no --draft")
    require(seed >= 0, "--seed must not be negative")
    kernels.validate_precision(precision)
    predictor = _open_predictor(model)
    if not isinstance(predictor, Predictor):
        require(draft is None, "a vision-language model takes no --draft")
        if image_size is not None:
            limit = predictor.network.tiled_size
            require(limit, f"{model} does not split images into tiles, so it takes no --image-size")
            require(1 <= image_size <= limit, f"--image-size must be from 1 to {limit}, not {image_size}")
            predictor.network.tiled_size = image_size
        quicken(predictor.network, precision, int8)
        predictor.precision = precision
        return predictor.stream(prompt, image, max_tokens, sampling, beams, seed)
    require(image is image_size is None, f"{model} is a text model, which takes no --image")
    predictor.optimize_in_place(precision, int8)
    if isinstance(predictor.network, Encoder):
        return iter([_format_encoder_output(predictor.predict([prompt])[0])])
    if beams > 1:
        return iter(predictor.complete([prompt], max_tokens, sampling, beams, chat=chat))
    draft_predictor = Predictor.open(draft).optimize_in_place(precision, int8) if draft else None
    return predictor.stream(prompt, max_tokens, sampling, draft_predictor, seed, chat)


def _open_predictor(model: PathLike) -> Any:
    predictor = (
        load_predictor(model) if is_checkpoint_name(Path(model).expanduser()) else load_hub_predictor(str(model))
    )
    require(predictor.kind in ("text", "vision-language"), f"{model} holds a model for {predictor.kind}, not for text")
    return predictor


def _format_encoder_output(output: Any) -> str:
    if isinstance(output, list):
        return "\n".join(f"{entity.label}: {entity.entity}" for entity in output)
    return output if isinstance(output, str) else output[0]

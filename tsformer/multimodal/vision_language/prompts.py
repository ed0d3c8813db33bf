"""From an image and a question to the inputs of a vision-language model."""

from dataclasses import dataclass
from itertools import product
from typing import Self

from PIL import Image
from torch import Tensor

from tsformer.multimodal.vision_language.network import IMAGE_TOKEN, VisionLanguageModel
from tsformer_core.errors import require
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_vision.data.images import MAX_PIXELS, ImageInput, load_image
from tsformer_vision.data.preprocessing import Preprocessing, stack_images

IMAGE_MARKER, SEPARATOR = "<image>", "<fake_token_around_image>"
LANCZOS = Image.Resampling.LANCZOS


@dataclass
class PromptFormat:
    """A tiled model gets SmolVLM's layout in its chat template, and any other `Question: ...`, then `Answer:`."""

    vocabulary: Vocabulary
    preprocessing: Preprocessing
    tokens_per_image: int
    tiled_size: int | None

    @classmethod
    def from_network(cls, network: VisionLanguageModel) -> Self:
        vocabulary = network.language_model.vocabulary
        require(vocabulary is not None, "the language model has no tokenizer")
        assert vocabulary is not None
        return cls(vocabulary, network.preprocessing, network.tokens_per_image, network.tiled_size)

    def encode_prompt(self, question: str, image: ImageInput | None) -> tuple[list[int], Tensor | None]:
        """Return the tokens, and the (N, 3, Y, X) bytes of the images whose features replace each `IMAGE_TOKEN`."""
        if not self.tiled_size:
            images = [] if image is None else [self.preprocessing.load(image)]
            texts = [*[""] * len(images), f"Question: {question}\nAnswer:"]
        elif image is None:
            images, texts = [], [self.vocabulary.apply_chat_template([{"type": "text", "text": question}])]
        else:
            images, column_count = self._split_into_tiles(load_image(image, MAX_PIXELS))
            chat = self.vocabulary.apply_chat_template([{"type": "image"}, {"type": "text", "text": question}])
            before, _, after = chat.partition(IMAGE_MARKER)
            positions = [divmod(index, column_count) for index in range(len(images) - 1)]
            texts = [
                "\n" * (row > 0 == column) + f"{SEPARATOR}<row_{row + 1}_col_{column + 1}>" for row, column in positions
            ]
            texts += ["\n\n" * bool(positions) + f"{SEPARATOR}<global-img>", SEPARATOR + after]
            texts[0] = before + texts[0]
        (tokens,) = self.vocabulary.encode(texts[:1], add_special_tokens=not self.tiled_size)
        for row in self.vocabulary.encode(texts[1:], add_special_tokens=False):
            tokens += [IMAGE_TOKEN] * self.tokens_per_image + row
        return tokens, stack_images(images) if images else None

    def encode_answer(self, answer: str) -> list[int]:
        return self.vocabulary.encode([f" {answer}"], add_special_tokens=False)[0] + self.vocabulary.eos_token_ids[:1]

    def _split_into_tiles(self, image: Image.Image) -> tuple[list[Image.Image], int]:
        """Return the tiles in row order and then the whole image, with the column count.

        The image is resized twice, as in training: to `tiled_size` with even sides, and then to whole tiles.
        """
        side, order = self.preprocessing.size[0], 1 if image.width >= image.height else -1

        def resize(image: Image.Image, long_side: int, multiple: int) -> Image.Image:
            aspect_ratio = image.width / image.height
            short_side = int(long_side / aspect_ratio if order == 1 else long_side * aspect_ratio)
            return image.resize((long_side, max(short_side + -short_side % multiple, 1))[::order], LANCZOS)  # type: ignore[arg-type]

        size = self.tiled_size or side
        image = resize(resize(image, size, 2), size + -size % side, side)
        if max(image.size) == side:
            return [image], 1
        corners = product(range(0, image.height, side), range(0, image.width, side))
        tiles = [image.crop((left, top, left + side, top + side)) for top, left in corners]
        return [*tiles, image.resize((side, side), LANCZOS)], image.width // side

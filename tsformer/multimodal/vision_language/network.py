"""An image encoder, a projector and a language model (Liu et al., 2023)."""

from dataclasses import replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.multimodal.backbones import compute_feature_maps, remove_head
from tsformer.text.models.architectures import Decoder
from tsformer.text.models.parts import TextNetwork
from tsformer_core.context import EMPTY
from tsformer_core.errors import require
from tsformer_core.layers import Linear
from tsformer_core.network import Network, Part
from tsformer_vision.backbones.backbone import Backbone

IMAGE_TOKEN = -2  # a position of the prompt that an image feature fills


class VisionLanguageModel(Network):
    """Projects the patches of an image into a language model's prompt. The projector is the head.

    So `Probe` trains only the projector, and `LoRA` the projector and the language model.

    Args:
        image_encoder: Any image backbone.
        language_model: A `Decoder`.
        projector: `mlp` is the two layers of LLaVA 1.5. `linear` is one, without a bias.
        pixel_shuffle: Each square of patches with this side becomes one token.
        image_size: The side that images are resized to. By default, the encoder's.
        tiled_size: As in SmolVLM: resize the longer side to this, and encode tiles as well as the whole image.
    """

    def __init__(
        self,
        image_encoder: Backbone,
        language_model: TextNetwork,
        projector: Literal["mlp", "linear"] = "mlp",
        pixel_shuffle: int = 1,
        image_size: int | None = None,
        tiled_size: int | None = None,
    ) -> None:
        super().__init__()
        require(isinstance(language_model, Decoder), "the language model must be a Decoder")
        assert isinstance(language_model, Decoder)
        channels, stride = image_encoder.feature_info[-1]
        side, width = image_size or image_encoder.preprocessing.size[0], language_model.width
        step = stride * pixel_shuffle
        require(step > 0 and side % step == 0, f"image_size={side} must be a multiple of {stride} times pixel_shuffle")
        self.update_config(image_size=side)
        self.pixel_shuffle, self.tiled_size, self.tokens_per_image = pixel_shuffle, tiled_size, (side // step) ** 2
        self.preprocessing = replace(image_encoder.preprocessing, size=(side, side), crop=1.0, crop_mode="squash")
        self.image_encoder, input_dim = remove_head(image_encoder), channels * pixel_shuffle**2
        self.projector = (
            nn.Sequential(Linear(input_dim, width), nn.GELU(), Linear(width, width))
            if projector == "mlp"
            else nn.Sequential(Linear(input_dim, width, bias=False))
        )
        self.language_model = language_model

    def forward(self, tokens: Tensor, images: Tensor | None) -> Tensor:
        """(B, T, K) logits, for (B, T) tokens that are padded on the right."""
        return self.language_model.compute_logits(self.decode(tokens, images))

    def decode(self, tokens: Tensor, images: Tensor | None) -> Tensor:
        """(B, T, D) hidden states."""
        return self.language_model.decode_embeddings(self.embed_inputs(tokens, images), None, EMPTY)

    def embed_inputs(self, tokens: Tensor, images: Tensor | None) -> Tensor:
        """(B, T, D). The features of (N, 3, Y, X) normalized images replace each `IMAGE_TOKEN`, in order."""
        x = self.language_model.embed_tokens(tokens.clamp(min=0))
        if images is None:
            return x
        # On a CPU, the activations of one large image stay in the cache.
        chunk_size = 1 if images.is_cpu and images.size(2) >= 384 and not self.training else len(images)
        features = torch.cat([self.encode_images(chunk) for chunk in images.split(chunk_size)]).flatten(0, 1)
        is_image = tokens == IMAGE_TOKEN
        rows = (is_image.flatten().cumsum(0) - 1).clamp(min=0).view_as(tokens)
        return F.embedding(rows, features.float()).where(is_image[..., None], x)

    def encode_images(self, images: Tensor) -> Tensor:
        """(N, tokens_per_image, D)."""
        (grid,), side = compute_feature_maps(self.image_encoder, images), self.pixel_shuffle
        squares = grid.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3)
        return self.projector(squares.flatten(3).flatten(1, 2))

    def get_head_modules(self) -> list[Part]:
        return [self.projector]

    def get_adapter_targets(self) -> dict[str, nn.Linear]:
        return {f"language_model.{name}": layer for name, layer in self.language_model.get_adapter_targets().items()}

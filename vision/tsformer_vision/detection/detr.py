"""DETR (Carion et al., 2020)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.stacks import Stack
from tsformer_vision.backbones.backbone import Backbone
from tsformer_vision.detection.detector import (
    Denoising,
    Detector,
    Outputs,
    Predictions,
    build_box_head,
    build_pixel_coordinates,
    encode_coordinates,
)


class DETR(Detector):
    """An encoder over the backbone's last feature map, and a decoder of learned object queries.

    Args:
        backbone: The image encoder.
        num_classes: The classes of objects.
        num_queries: The most objects that an image can have.
        embed_dim: The embedding dimension.
        encoder_depth: The blocks of the encoder.
        decoder_depth: The blocks of the decoder.
        num_heads: Attention heads.
        intermediate_size: That of the feed-forward.
        dropout: The dropout rate of each sublayer's output.
    """

    has_background_class = True

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int = 91,
        num_queries: int = 100,
        embed_dim: int = 256,
        encoder_depth: int = 6,
        decoder_depth: int = 6,
        num_heads: int = 8,
        intermediate_size: int = 2048,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(backbone, [-1])
        require(embed_dim % 4 == 0, f"embed_dim={embed_dim} must be a multiple of 4")

        def build_block(*crosses: bool) -> Block:
            attentions = [Attention(embed_dim, num_heads, cross=cross) for cross in crosses]
            feed_forward = FeedForward(embed_dim, intermediate_size, F.relu)
            return Block(embed_dim, *attentions, feed_forward, pre_norm=False, dropout=dropout)

        self.project = Linear(self.feature_info[0].channels, embed_dim)
        self.encoder = Stack(build_block(False) for _ in range(encoder_depth))
        self.queries = nn.Parameter(torch.randn(num_queries, embed_dim))
        self.decoder = Stack((build_block(False, True) for _ in range(decoder_depth)), nn.LayerNorm(embed_dim))
        self.class_head = Linear(embed_dim, num_classes + 1)
        self.box_head = build_box_head(embed_dim)

    def decode_features(self, feature_maps: list[Tensor], denoising: Denoising | None = None) -> Outputs:
        pixels = self.project(feature_maps[0])
        coordinates = build_pixel_coordinates(pixels.shape[1:3], 1, pixels.device)
        positions = encode_coordinates(coordinates.flip(2), pixels.size(3))  # y comes first
        context = Context(query_positions=positions)
        memory = self.encoder(pixels.flatten(1, 2), context)
        context = replace(context, memory=memory, key_positions=positions, query_positions=self.queries)
        tokens = self.queries.new_zeros(len(memory), *self.queries.shape)
        layers = self.decoder.forward_intermediates(tokens, context)
        outputs = self.decoder.norm(torch.stack(layers if self.training else layers[-1:]))
        return Outputs(Predictions(self.class_head(outputs), self.box_head(outputs).sigmoid()))

    def reset_head(self, num_classes: int) -> None:
        self.class_head = Linear(self.class_head.in_features, num_classes + 1, device=self.queries.device)
        self.update_config(num_classes=num_classes)

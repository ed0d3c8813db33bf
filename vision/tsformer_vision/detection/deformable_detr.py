"""Two-stage Deformable DETR (Zhu et al., 2021), with the denoising queries of DINO (Zhang et al., 2023)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.deformable import DeformableAttention
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.kernels import gather_tokens, get_constant
from tsformer_core.layers import Linear
from tsformer_core.stacks import Stack
from tsformer_vision.backbones.backbone import Backbone
from tsformer_vision.detection.boxes import refine_boxes
from tsformer_vision.detection.detector import (
    Denoising,
    Detector,
    Outputs,
    Predictions,
    build_box_head,
    build_pixel_coordinates,
    encode_coordinates,
)
from tsformer_vision.detection.pyramid import FeaturePyramid

ANCHOR_SIDE = 3  # in pixels of the anchor's feature map
PRIOR_LOGIT = -4.6  # a probability of 0.01


class DeformableDETR(Detector):
    """Each pixel of a feature pyramid proposes a box. The best become queries, which each decoder block refines.

    Args:
        backbone: The image encoder.
        num_classes: The classes of objects.
        num_queries: The most objects that an image can have.
        embed_dim: The embedding dimension.
        encoder_depth: The blocks of the encoder.
        decoder_depth: The blocks of the decoder.
        num_heads: Attention heads.
        num_points: The points that each head samples in each feature map.
        intermediate_size: That of the feed-forward.
        feature_indices: The backbone's maps to use. By default the last three, or for a ViT three of its later half.
        upsample: Add a feature map of twice the finest resolution, for small objects.
        dropout: The dropout rate of the backbone's features.
        num_denoising_queries: About this many noisy copies of the targets join the queries in training.
    """

    has_background_class = False

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int = 80,
        num_queries: int = 100,
        embed_dim: int = 128,
        encoder_depth: int = 1,
        decoder_depth: int = 3,
        num_heads: int = 4,
        num_points: int = 4,
        intermediate_size: int = 256,
        feature_indices: Sequence[int] | None = None,
        upsample: bool = False,
        dropout: float = 0.1,
        num_denoising_queries: int = 60,
    ) -> None:
        super().__init__(backbone, feature_indices or _choose_feature_indices(backbone))
        require(embed_dim % 8 == 0, f"embed_dim={embed_dim} must be a multiple of 8")
        self.query_count, self.denoising_query_count = num_queries, num_denoising_queries
        self.pyramid = FeaturePyramid([info.channels for info in self.feature_info], embed_dim, upsample, dropout)

        def build_block(is_decoder: bool) -> Block:
            sampling = DeformableAttention(embed_dim, num_heads, self.pyramid.level_count, num_points, is_decoder)
            attentions = [Attention(embed_dim, num_heads), sampling] if is_decoder else [sampling]
            return Block(embed_dim, *attentions, FeedForward(embed_dim, intermediate_size, F.relu))

        self.encoder = Stack((build_block(False) for _ in range(encoder_depth)), nn.LayerNorm(embed_dim))
        self.box_encoding = FeedForward(embed_dim, embed_dim, F.relu)
        self.decoder = Stack((build_block(True) for _ in range(decoder_depth)), nn.LayerNorm(embed_dim))
        self.proposal_box_head, self.box_head = build_box_head(embed_dim), build_box_head(embed_dim)
        for parameter in (*self.proposal_box_head[-1].parameters(), *self.box_head[-1].parameters()):
            nn.init.zeros_(parameter)
        self.reset_head(num_classes)

    def reset_head(self, num_classes: int) -> None:
        embed_dim, device = self.init_args["embed_dim"], next(self.box_head.parameters()).device
        self.proposal_class_head, self.class_head = (Linear(embed_dim, num_classes, device=device) for _ in range(2))
        for head in (self.proposal_class_head, self.class_head):
            nn.init.constant_(head.bias, PRIOR_LOGIT)
        self.label_head = nn.Embedding(num_classes, embed_dim, device=device) if self.denoising_query_count else None
        self.update_config(num_classes=num_classes)

    def decode_features(self, feature_maps: list[Tensor], denoising: Denoising | None = None) -> Outputs:
        maps = self.pyramid(feature_maps)
        grids = tuple((x.size(1), x.size(2)) for x in maps)
        anchors = torch.cat([_build_anchors(grid, maps[0].device) for grid in grids], 1)
        context = Context(level_grids=grids, references=anchors[..., :2])
        memory = self.encoder(torch.cat([x.flatten(1, 2) for x in maps], 1), context)
        proposal_logits = self.proposal_class_head(memory)
        proposal_boxes = refine_boxes(anchors, self.proposal_box_head(memory))

        selected = proposal_logits.amax(2).topk(min(self.query_count, memory.size(1))).indices
        tokens, boxes = gather_tokens(memory, selected), gather_tokens(proposal_boxes, selected)
        context = replace(context, memory=memory)
        if denoising is not None and self.label_head is not None:
            tokens = torch.cat([tokens, self.label_head(denoising.labels.flatten(1))], 1)
            boxes = torch.cat([boxes, denoising.boxes.flatten(1, 2)], 1)
            context = replace(context, bias=_isolate_groups(selected.size(1), denoising))

        layers = []
        for block in self.decoder.blocks:
            boxes = boxes.detach()
            positions = self.box_encoding(encode_coordinates(boxes, tokens.size(2)))
            tokens = self.decoder.run_block(
                block, tokens, replace(context, references=boxes, query_positions=positions)
            )
            outputs = self.decoder.norm(tokens)
            boxes = refine_boxes(boxes, self.box_head(outputs))
            layers.append((self.class_head(outputs), boxes))
        stacked, count = [torch.stack(part) for part in zip(*layers, strict=True)], selected.size(1)
        return Outputs(
            Predictions(*(x[:, :, :count] for x in stacked)),
            Predictions(proposal_logits[None], proposal_boxes[None]),
            None if denoising is None else Predictions(*(x[:, :, count:] for x in stacked)),
        )


def _choose_feature_indices(backbone: Backbone) -> list[int]:
    strides = [info.stride for info in backbone.feature_info]
    step = max(len(strides) // 4, 1) if strides[0] == strides[-1] else 1
    return list(range(len(strides)))[::-step][:3][::-1]


def _build_anchors(grid: tuple[int, int], device: torch.device) -> Tensor:
    """Return (1, Y * X, 4): a box around each pixel."""
    centers = build_pixel_coordinates(grid, 0.5, device)
    sizes = get_constant((ANCHOR_SIDE / grid[1], ANCHOR_SIDE / grid[0]), centers)
    return torch.cat([centers, sizes.expand_as(centers)], 2)


def _isolate_groups(query_count: int, denoising: Denoising) -> Tensor:
    """Return the (1, 1, T, T) bias that hides each denoising group from the others and from the object queries."""
    group_count, group_size = denoising.labels.shape[1:]
    indices = torch.arange(-query_count, group_count * group_size, device=denoising.labels.device)
    groups = (indices // group_size).clamp(min=-1)
    return torch.where((groups[:, None] == groups) | (groups < 0), 0.0, -math.inf)[None, None]

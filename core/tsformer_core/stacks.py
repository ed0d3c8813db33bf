"""A sequence of blocks."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tsformer_core.blocks import Block
from tsformer_core.context import EMPTY, Context


class Stack(nn.Module):
    """Runs blocks in order, and then a final norm, which pre-norm blocks need."""

    def __init__(self, blocks: Iterable[Block], norm: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.norm = norm or nn.Identity()
        self.checkpointing = False

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        """(B, T, D) to (B, T, D). With `context.tail`, the last block computes only that many last tokens."""
        full_context = replace(context, tail=None)
        for depth, block in enumerate(self.blocks, 1):
            x = self.run_block(block, x, context if depth == len(self.blocks) else full_context)
        return self.norm(x)

    def forward_intermediates(self, x: Tensor, context: Context = EMPTY) -> list[Tensor]:
        """The (B, T, D) output of each block, without the final norm."""
        outputs = [x]
        for block in self.blocks:
            outputs.append(self.run_block(block, outputs[-1], context))
        return outputs[1:]

    def run_block(self, block: nn.Module, x: Tensor, context: Context) -> Tensor:
        """Call one of `blocks`, through gradient checkpointing if that is enabled."""
        return (
            _run_checkpointed(block, x, context)
            if self.checkpointing and torch.is_grad_enabled()
            else block(x, context)
        )


def _run_checkpointed(block: nn.Module, x: Tensor, context: Context) -> Tensor:
    if not list(block.buffers()):
        return checkpoint(block, x, context, use_reentrant=False)
    # The second pass works on copies of the buffers, or BatchNorm would count each batch twice.
    passes = iter([dict[str, Tensor]()])

    def run(x: Tensor) -> Tensor:
        copies = {name: buffer.clone() for name, buffer in block.named_buffers()}
        return torch.func.functional_call(block, next(passes, copies), (x, context))

    return checkpoint(run, x, use_reentrant=False)


def enable_gradient_checkpointing(model: nn.Module) -> None:
    """Enable gradient checkpointing in every stack of `model`."""
    for stack in model.modules():
        if isinstance(stack, Stack):
            stack.checkpointing = True


def compute_drop_path_rates(max_rate: float, depth: int) -> list[float]:
    """A drop-path rate for each block, rising linearly from zero to `max_rate`."""
    return [max_rate * index / max(depth - 1, 1) for index in range(depth)]

"""Rewrites of a network for inference, and what a predictor exports or visualizes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from tsformer_core import kernels
from tsformer_core.inference.fusion import fuse_layers, pack_weights
from tsformer_core.inference.precision import cast_weights
from tsformer_core.inference.quantization import quantize


def quicken(model: nn.Module, precision: str = "auto", int8: bool = False) -> None:
    """Fuse, cast or quantize, and prepack `model` on the best device. It can then be neither trained nor saved."""
    device = kernels.select_device()
    fuse_layers(model)
    if int8:
        quantize(model)
    else:
        cast_weights(model, kernels.resolve_dtype(precision, device))
    model.to(device)  # only now, since the fp32 weights may not fit there
    pack_weights(model)


@contextmanager
def run_inference(model: nn.Module, precision: str) -> Iterator[None]:
    """Put `model` in evaluation mode, disable gradients, and autocast to `precision`."""
    if model.training:
        model.eval()
    # FSDP's gathered weights do not work in inference mode, so Lightning's choice is kept if it has made one.
    no_gradients = torch.inference_mode() if torch.is_grad_enabled() else torch.no_grad()
    with no_gradients, kernels.autocast(get_device(model), precision):
        yield


def get_device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device

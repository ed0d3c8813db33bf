"""What every tuning must do to every network."""

import torch
from torch.testing import assert_close

from tiny_models import add_noise
from tsformer_core.experts import Experts
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.network import collect_parameters
from tsformer_core.training import Optimization
from tsformer_core.tuning import Adapters, Freeze, LoRA, Prefix, Probe, merge_tunings

TUNINGS = {type(x).__name__: x for x in (Probe(), Freeze(0.5), LoRA(), Adapters(4), Prefix(2), Experts(2))}


def check_tuning(network, tuning, compute_outputs):
    """The head and the added parameters train, all trainable ones get gradients, and a checkpoint restores them."""
    initial_outputs, original = compute_outputs(add_noise(network)), set(network.parameters())
    head = collect_parameters(network.get_head_modules())
    network.tune(tuning)
    trainable = {weight for weight in network.parameters() if weight.requires_grad}
    assert head and (head & set(network.parameters())) | (set(network.parameters()) - original) <= trainable
    if type(tuning) in (Probe, Freeze):
        assert trainable < original
    if not isinstance(tuning, Prefix):
        assert_close(compute_outputs(network.eval()), initial_outputs, atol=1e-4, rtol=1e-4)
    optimizer = Optimization(lr=0.01, layer_decay=0.9).build(network, fused=False)
    (compute_outputs(network.train()) - 1).square().mean().backward()
    optimizer.step()
    assert [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None] == []
    trained_outputs = compute_outputs(network.eval())
    assert not torch.allclose(trained_outputs, initial_outputs)
    for merge in (False, True):
        if merge:
            merge_tunings(network)
        Checkpoint("test", network, {}).save("model.ckpt")
        assert_close(
            compute_outputs(Checkpoint.load("model.ckpt", "test").network), trained_outputs, atol=1e-4, rtol=1e-4
        )

"""Times one implementation of one case, in a process of its own: `step_worker.py CASE LIBRARY MODE`.

MODE is `eager`, or options joined by `+`: `compiled`, `graphs`, `fp32`, and for timm `math` (no fused attention).
The worker warms up and prints its metadata, then times a step for each line on its standard input.
It imports only its own library, since the libraries do not all share an environment.
"""

import contextlib
import json
import logging
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HAS_BF16 = DEVICE == "cuda" or any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
USE_BF16 = HAS_BF16 and not os.environ.get("WITHOUT_BF16")
STEPS_PER_TIMING = 10 if DEVICE == "cuda" else 1  # a GPU's queue must fill, as it does in training
Training = tuple[nn.Module, Callable[[], Tensor]]
Benchmark = tuple[Callable[[], object], dict]


def build_neuralforecast(name: str, history: Tensor, future: Tensor, **settings: object) -> Training:
    from neuralforecast import models

    model = getattr(models, name)(h=future.size(1), input_size=history.size(1), **settings)
    windows = {"insample_y": history[..., None], "futr_exog": None}
    return model, lambda: F.mse_loss(model(windows)[..., 0].float(), future)


def build_patchtst(library: str, width: int, heads: int, hidden: int, batch: int) -> Training:
    """All drop out after the positions, inside the feed-forward and after each sublayer."""
    history, future = torch.randn(batch, 7, 336), torch.randn(batch, 7, 96)
    if library == "ours":
        from tsformer.forecasting import PatchTST

        ours = PatchTST(width=width, heads=heads, hidden=hidden, dropout=0.3, linear_skip=False, quantiles=())
        return ours, lambda: F.mse_loss(ours(history).mean, future)
    if library == "neuralforecast":
        shape = {"hidden_size": width, "n_heads": heads, "linear_hidden_size": hidden, "res_attention": False}
        return build_neuralforecast(
            "PatchTST", history.flatten(0, 1), future.flatten(0, 1), dropout=0.3, fc_dropout=0, **shape
        )
    peer = build_transformers_patchtst(width, heads, hidden)
    return peer, lambda: peer(history.mT, future_values=future.mT).loss


def build_transformers_patchtst(width: int, heads: int, hidden: int) -> nn.Module:
    from transformers import PatchTSTConfig, PatchTSTForPrediction

    shape = {"d_model": width, "num_attention_heads": heads, "ffn_dim": hidden, "num_hidden_layers": 3}
    steps = {"context_length": 336, "prediction_length": 96, "patch_length": 16, "patch_stride": 8}
    rates = {"positional_dropout": 0.3, "ff_dropout": 0.3, "path_dropout": 0.3}
    config = PatchTSTConfig(num_input_channels=7, pooling_type=None, pre_norm=False, **shape, **steps, **rates)
    return PatchTSTForPrediction(config)


def build_stepwise(library: str, name: str) -> Training:
    """Informer or Autoformer: width 128, four heads, a feed-forward of 256, two blocks and one, 96 steps from 96."""
    history, future = torch.randn(2, 64, 96)
    if library == "ours":
        from tsformer import forecasting

        ours = getattr(forecasting, name)(width=128, hidden=256, quantiles=())
        return ours, lambda: F.mse_loss(ours(history, 96).mean, future)
    if library == "neuralforecast":
        return build_neuralforecast(name, history, future, hidden_size=128, conv_hidden_size=256, n_head=4, factor=3)
    import transformers

    shape = {"d_model": 128, "encoder_ffn_dim": 256, "decoder_ffn_dim": 256, "encoder_layers": 2, "decoder_layers": 1}
    shape |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "sampling_factor": 3, "label_length": 48}
    rates = {"dropout": 0.05, "activation_dropout": 0.05, "attention_dropout": 0.0}
    rates |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
    steps = {"prediction_length": 96, "context_length": 96, "lags_sequence": [1], "num_time_features": 4}
    peer = getattr(transformers, f"{name}ForPrediction")(
        getattr(transformers, f"{name}Config")(**shape, **rates, **steps)
    )
    past = {"past_values": F.pad(history, (1, 0)), "past_time_features": torch.rand(64, 97, 4)}
    ahead = {"future_values": future, "future_time_features": torch.rand(64, 96, 4)}
    return peer, lambda: peer(**past, **ahead, past_observed_mask=torch.ones(64, 97)).loss


def build_classifier(library: str, class_name: str, timm_name: str) -> Training:
    batch = 16 if DEVICE == "cpu" else 128
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    if library == "ours":
        import tsformer_vision

        model = getattr(tsformer_vision, class_name)(drop_path=0.1)
    else:
        import timm

        model = timm.create_model(timm_name, drop_path_rate=0.1)
    return model, lambda: F.cross_entropy(model(images), labels)


def build_training_step(build: Callable[[str], Training], library: str, options: set[str]) -> Benchmark:
    with torch.device(DEVICE):
        model, compute_loss = build(library)
    optimizer = torch.optim.AdamW(
        [p for p in model.to(DEVICE).train().parameters() if p.requires_grad], 1e-4, fused=True
    )
    accelerate = contextlib.nullcontext

    def run_step(use_bf16: bool) -> None:
        with torch.autocast(DEVICE, torch.bfloat16, use_bf16), accelerate():
            loss = compute_loss()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def time_precision(use_bf16: bool) -> float:
        try:
            return min(measure_seconds(partial(run_step, use_bf16)) for _ in range(2))
        except RuntimeError:  # an FFT does not support bf16
            return float("inf")

    use_bf16 = USE_BF16 and "fp32" not in options and (DEVICE == "cuda" or min((False, True), key=time_precision))
    metadata = {"precision": "bf16" if use_bf16 else "fp32"}
    if library == "ours":
        from tsformer_core.training.acceleration import Acceleration

        if options - {"eager", "fp32"}:
            acceleration = Acceleration(model, "compiled" in options, "graphs" in options)
            acceleration.use_triton, acceleration.fuse_projections = "sdpa" not in options, "separate" not in options
            accelerate = acceleration.apply
    elif "compiled" in options:
        model.compile(mode="reduce-overhead" if "graphs" in options else None)
    else:
        metadata["count"] = partial(count_flops, partial(run_step, use_bf16))
    return partial(run_step, use_bf16), metadata


def count_flops(step: Callable[[], object]) -> int:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        step()
    return counter.get_total_flops()


def build_window_attention(library: str, options: set[str]) -> Benchmark:
    """A forward pass: 16,384 tokens, each of which sees 255 on either side, in four heads of 64. The mask is ready."""
    q, k, v = torch.randn(3, 1, 4, 16_384, 64, device=DEVICE).to(torch.bfloat16 if USE_BF16 else torch.float32) / 3
    metadata = {"precision": "bf16" if USE_BF16 else "fp32", "count": lambda: 4 * q.numel() * 511}
    if library == "ours":
        from tsformer_core.kernels import attend
        from tsformer_core.masks import Mask

        return lambda: attend(q, k, v, Mask(window=256)).sum().item(), metadata
    band = torch.ones(16_384, 16_384, dtype=torch.bool, device=DEVICE).tril_(255).triu_(-255)
    offsets = torch.zeros_like(band, dtype=q.dtype).masked_fill_(~band, -torch.inf)
    return lambda: F.scaled_dot_product_attention(q, k, v, offsets, scale=1).sum().item(), metadata


def build_decoding(library: str, options: set[str], name: str, precision: str) -> Benchmark:
    """Greedy decoding of 64 tokens after 8. Our int8 weights, which are approximate, meet the peer's bf16."""
    precision = precision if library == "ours" else precision.replace("int8", "bf16")
    prompt, metadata = torch.arange(100, 108, device=DEVICE)[None], {"precision": precision}
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}[precision]
    if library == "ours":
        from tsformer.text import Predictor
        from tsformer_core.inference import quicken

        predictor = Predictor(Predictor.open(name).network, "bf16-mixed" if precision == "bf16" else "32-true")
        predictor.vocabulary.eos_token_ids = []
        metadata["bytes"] = 64 * sum(weight.numel() for weight in predictor.network.parameters()) * dtype.itemsize
        quicken(predictor.network, predictor.precision, int8=precision == "int8")
        return lambda: predictor.complete_from_tokens(prompt.tolist(), 64), metadata
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(DEVICE)
    return lambda: model.generate(prompt, min_new_tokens=64, max_new_tokens=64, do_sample=False).tolist(), metadata


SERIES_PEERS = ("transformers", "neuralforecast")
CASES = {
    "patchtst-16": (
        partial(build_training_step, partial(build_patchtst, width=16, heads=4, hidden=128, batch=128)),
        SERIES_PEERS,
    ),
    "patchtst-128": (
        partial(build_training_step, partial(build_patchtst, width=128, heads=16, hidden=256, batch=32)),
        SERIES_PEERS,
    ),
    "informer": (partial(build_training_step, partial(build_stepwise, name="Informer")), SERIES_PEERS),
    "autoformer": (partial(build_training_step, partial(build_stepwise, name="Autoformer")), SERIES_PEERS),
    "vit-s": (
        partial(build_training_step, partial(build_classifier, class_name="ViT", timm_name="vit_small_patch16_224")),
        ("timm",),
    ),
    "swin-t": (
        partial(
            build_training_step, partial(build_classifier, class_name="Swin", timm_name="swin_tiny_patch4_window7_224")
        ),
        ("timm",),
    ),
    "window": (build_window_attention, ("dense",)),
} | {
    f"{short}-{precision}": (partial(build_decoding, name=name, precision=precision), ("transformers",))
    for short, name in (("gpt2", "openai-community/gpt2"), ("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct"))
    for precision in ("fp32", "bf16", "int8")
}


def measure_seconds(step: Callable[[], object], step_count: int = 1) -> float:
    """The mean duration of `step`, including the device's work."""
    synchronize = getattr(torch, DEVICE).synchronize
    synchronize()
    start_time = time.perf_counter()
    for _ in range(step_count):
        step()
    synchronize()
    return (time.perf_counter() - start_time) / step_count


def serve_timings(case: str, library: str, mode: str, send: Callable[[object], None]) -> None:
    options = set(mode.split("+"))
    if DEVICE == "cuda":
        os.environ["TIMM_FUSED_ATTN"] = "0" if "math" in options else "2"
        # Compile the backward pass before the first activations are allocated, since many workers share the GPU.
        torch._functorch.config.force_non_lazy_backward_lowering = True
    step, metadata = CASES[case][0](library, options)
    count = metadata.pop("count", lambda: None)
    metadata["first"] = measure_seconds(step)
    measure_seconds(step, STEPS_PER_TIMING // 2 or 1)  # CUDA graphs are captured in these steps
    torch.cuda.empty_cache()
    send(metadata)
    for line in sys.stdin:
        if line.strip() == "profile":
            with torch.profiler.profile() as profiler:
                measure_seconds(step, 2)
            events = [event for event in profiler.key_averages() if event.device_type.name == "CUDA"]
            send([(event.key, event.count / 2, event.self_device_time_total / 2) for event in events])
            continue
        measure_seconds(step, STEPS_PER_TIMING // 4 or 1)  # the caches have gone cold while the other workers ran
        seconds = measure_seconds(step, STEPS_PER_TIMING)
        torch.cuda.empty_cache()
        send(seconds)
    if DEVICE == "cuda":
        send({"peak": torch.cuda.max_memory_allocated()})
    else:
        send({"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, "flops": count()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        serve_timings(*sys.argv[1:], lambda value: print(json.dumps(value), file=results, flush=True))

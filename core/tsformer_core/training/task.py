"""The base of every LightningModule."""

import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
import yaml
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torchmetrics import MeanMetric

from tsformer_core.errors import InputError, require
from tsformer_core.experts import Mixture, compute_balancing_loss
from tsformer_core.io import checkpoints
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.kernels import ScalarQueue
from tsformer_core.network import Network, RecordsArguments, Tuning, build_network, list_classes, list_init_parameters
from tsformer_core.stacks import enable_gradient_checkpointing
from tsformer_core.training.acceleration import Acceleration, CompileMode
from tsformer_core.training.arguments import decode_arguments, encode_arguments
from tsformer_core.training.optimization import Optimization, count_total_steps, get_scheduler_config


class Task(RecordsArguments, LightningModule):
    """Optimizes a network and saves it with its architecture. A subclass adds `loss`, and its metrics.

    Args:
        network: The model.
        optimization: The optimizer's settings and the learning rate schedule.
        tuning: A fine-tuning method, such as LoRA. By default every weight trains.
        gradient_checkpointing: Save memory by computing each block twice.
        compile: `true` trains through `torch.compile`, `graphs` also replays CUDA graphs, and `false` does neither.
            On a GPU, `auto` replays graphs where they fit in memory, and compiles a run of over ten minutes.
        time_limit: Seconds of training. The schedule is compressed into them if it would take longer.
        seed: Fixes dropout, and the initial weights that a tuning adds. By default, torch's own seed.
        optimizer: Builds an optimizer from the trainable parameters, in place of the one in `optimization`.
        lr_scheduler: Builds a scheduler from the optimizer, in place of the schedule in `optimization`.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        network: Network,
        optimization: Optimization | None = None,
        tuning: Tuning | None = None,
        gradient_checkpointing: bool = False,
        compile: CompileMode = False,
        time_limit: float | None = None,
        seed: int | None = None,
        optimizer: OptimizerCallable | None = None,
        lr_scheduler: LRSchedulerCallable | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.optimization = optimization or Optimization()
        self.create_optimizer, self.create_lr_scheduler = optimizer, lr_scheduler
        self.gradient_checkpointing, self.compile_mode, self.time_limit = gradient_checkpointing, compile, time_limit
        self.means: Any = nn.ModuleDict({name: MeanMetric("error").set_dtype(torch.float64) for name in self.metrics})
        self.seed, self.time_used = torch.initial_seed() if seed is None else seed, 0.0
        self.acceleration: Acceleration | None = None
        self._start_time: float | None = None
        self._mixtures: list[Mixture] = []
        self._loss_queue = ScalarQueue()
        if tuning is not None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self.seed)
                network.tune(tuning)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"acceleration": None, "_loss_queue": ScalarQueue()}

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The summed loss of a batch, and the count of what it is summed over."""
        raise NotImplementedError

    def initialize_weights(self) -> None:
        """Set initial weights from the data. It runs on the device, and not when a run is resumed."""

    def create_figures(self) -> dict[str, Any]:
        """Matplotlib figures of the last validation, for Weights & Biases."""
        return {}

    def get_metadata(self) -> dict[str, Any]:
        """The metadata that a predictor needs besides the network, in primitives and tensors. Checkpoints keep it."""
        return {}

    def load_metadata(self, metadata: dict[str, Any]) -> None:
        """Load the metadata that `get_metadata` returned."""

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    @property
    def data(self) -> Any:
        """The data module in use, or None with plain DataLoaders."""
        return getattr(self.trainer, "datamodule", None)

    @property
    def lr(self) -> float:
        """The peak learning rate. Lightning's `Tuner` sets it."""
        if self.create_optimizer is None:
            return self.optimization.lr
        return self.create_optimizer([nn.Parameter(torch.zeros(1, 1))]).defaults["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        for config in self._trainer.lr_scheduler_configs if self._trainer else ():  # a run that has begun keeps these
            if hasattr(config.scheduler, "base_lrs"):
                config.scheduler.base_lrs = [rate * value / self.lr for rate in config.scheduler.base_lrs]
        if self.create_optimizer is None:
            self.optimization = replace(self.optimization, lr=float(value))
        elif isinstance(self.create_optimizer, type | partial):
            self.create_optimizer = partial(self.create_optimizer, lr=float(value))  # type: ignore[call-arg]
        else:
            self.create_optimizer = _OverrideLr(self.create_optimizer, float(value))

    def start_run(self) -> None:
        """Start the clock of `time_limit` and initialize the weights, once per run."""
        if self._start_time is None:
            self._start_time = time.monotonic() - self.time_used * (self.time_limit or 0)
            if self.trainer.ckpt_path is None:
                self.initialize_weights()

    def configure_optimizers(self) -> Any:
        self.start_run()  # a Tuner trains before on_fit_start
        parameters = [weight for weight in self.parameters() if weight.requires_grad]
        require(parameters, "the tuning leaves no parameter to train in this network")
        # Lightning cannot unscale fp16 gradients ahead of clipping for a fused optimizer.
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        optimizer = self.create_optimizer(parameters) if self.create_optimizer else self.optimization.build(self, fused)
        if self.create_lr_scheduler is not None:
            return {"optimizer": optimizer, "lr_scheduler": get_scheduler_config(self.create_lr_scheduler(optimizer))}
        settings = self.optimization
        total = settings.get_schedule_length(count_total_steps(self.trainer), self.time_limit is not None)
        scheduler = LambdaLR(
            optimizer, lambda step: settings.compute_lr_factor(max(step, self.time_used * total), total)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning rejects clipping for a fused optimizer under mixed precision, though bf16 needs no unscaling."""
        if gradient_clip_val and gradient_clip_algorithm == "value":
            self.trainer.precision_plugin.clip_grad_by_value(optimizer, gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val, foreach=True)

    def on_fit_start(self) -> None:
        self.start_run()

    def on_fit_end(self) -> None:
        self._start_time = None

    def on_train_start(self) -> None:
        self.network.train()
        self._mixtures = [layer for layer in self.network.modules() if isinstance(layer, Mixture)]
        self._loss_queue = ScalarQueue()
        if self._is_searching_lr():  # the finder restores this limit, and its weights may diverge
            self.trainer.limit_val_batches = 0
        if self.gradient_checkpointing:
            enable_gradient_checkpointing(self.network)
        self.acceleration = Acceleration.from_mode(
            self.compile_mode, self.network, self.trainer, self._estimate_seconds_left
        )

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        """Each step of each process has its own seed, so a resumed run draws what an uninterrupted one would."""
        entropy = [self.seed, self.current_epoch, index, self.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def training_step(self, batch: Any, index: int) -> Tensor:
        with self.acceleration.apply() if self.acceleration else nullcontext():
            total, count = self.loss(batch)
        # Gradients are averaged over processes, so each divides by the mean count, not by its own.
        means = self.trainer.strategy.reduce(torch.stack([total.detach(), count.to(total)]), reduce_op="mean")
        count = means[1].clamp(min=1e-6)
        mean_loss = means[0] / count
        self.log("train_loss", mean_loss, batch_size=1)  # prog_bar=True would synchronize with the device in every step
        self._validate_losses(self._loss_queue.push(self.global_step, mean_loss))
        return total / count + compute_balancing_loss(self._mixtures) if self._mixtures else total / count

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        if self.time_limit is not None and self._start_time is not None:
            self.time_used = self.trainer.strategy.broadcast((time.monotonic() - self._start_time) / self.time_limit)
            self.trainer.should_stop |= self.time_used >= 1

    def on_train_end(self) -> None:
        self.acceleration = None
        self._validate_losses(self._loss_queue.flush())

    def on_validation_start(self) -> None:
        self._validate_losses(self._loss_queue.flush())

    def log_means(self, stage: str, scores: dict[str, Tensor], counted: Tensor) -> None:
        """Log the epoch's mean of each of `metrics`, over all that is `counted`, whatever the batches and processes."""
        for name, score in scores.items():
            self.means[name].update(score.double(), counted.double())
            self.log(f"{stage}_{name}", self.means[name], prog_bar=name in self.metrics[:2], batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._validate_losses(self._loss_queue.flush())
        current = {
            "optimization": self.optimization,
            "optimizer": self.create_optimizer,
            "lr_scheduler": self.create_lr_scheduler,
        }
        # The network's own config covers the other two arguments.
        init_args = {name: value for name, value in self.init_args.items() if name not in ("network", "tuning")}
        arguments = encode_arguments(init_args | current)
        checkpoint["tsformer"] = Checkpoint(self.kind, self.network, self.get_metadata()).get_header() | {
            "task": arguments
        }
        checkpoint["run"] = {"seed": self.seed, "time_used": self.time_used}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The checkpoint decides the architecture and the metadata, whatever the config or the data say."""
        header = checkpoints.get_header(checkpoint, self.trainer.ckpt_path or "the checkpoint", self.kind)
        if header["network"] != self.network.get_config():
            self.network = build_network(header["network"], list_classes(self.network))
        self.load_metadata(header["metadata"])
        if self.trainer.state.fn == "fit":
            require("optimizer_states" in checkpoint, "that checkpoint holds weights alone, and no run to resume")
            self.seed, self.time_used = checkpoint["run"]["seed"], checkpoint["run"]["time_used"]
            self._start_time = None  # a Tuner restores a checkpoint after its trial steps

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        classes: tuple[type, ...] = (),
        **kwargs: Any,
    ) -> Self:
        """A task around the network of any of our checkpoints, with the arguments that it was trained with.

        Args:
            checkpoint_path: A path or an open file.
            map_location: The device to move the task to. By default, the CPU.
            hparams_file: A YAML file of arguments, which override the saved ones.
            strict: With False, a `network` in `kwargs` may lack weights of the checkpoint, or have others.
            weights_only: Has no effect: a checkpoint is always read with `weights_only=True`.
            classes: Your own network and tuning classes, if the checkpoint names any.
            kwargs: Arguments that override the saved ones and those of `hparams_file`.
        """
        contents = checkpoints.read(checkpoint_path)
        header = checkpoints.get_header(contents, checkpoint_path, cls.kind)
        network = kwargs.pop("network", None) or checkpoints.build_uninitialized(header["network"], classes)
        checkpoints.load_network_weights(network, contents, strict is not False)
        overrides = (yaml.safe_load(Path(hparams_file).read_bytes()) if hparams_file else {}) | kwargs
        task = cls(network=network, **decode_arguments(header.get("task", {}), list_init_parameters(cls), overrides))
        weights = contents["state_dict"].items()
        task.load_state_dict({name: x for name, x in weights if not name.startswith(checkpoints.PREFIX)}, strict=False)
        task.load_metadata(header["metadata"])
        return task.eval().to(map_location if isinstance(map_location, str | torch.device) else "cpu")

    def _estimate_seconds_left(self, batch_seconds: float) -> float:
        step_count = count_total_steps(self.trainer) - self.global_step
        seconds = step_count * self.trainer.accumulate_grad_batches * batch_seconds
        return min(seconds, (self.time_limit or math.inf) * (1 - self.time_used))

    def _validate_losses(self, losses: list[tuple[int, float]]) -> None:
        for step, loss in losses:
            if not math.isfinite(loss) and not self._is_searching_lr():
                raise InputError(f"the loss is {loss} at step {step}: {self._explain_divergence(step)}")
            self.trainer.progress_bar_metrics["train_loss"] = loss

    def _is_searching_lr(self) -> bool:
        """Lightning's learning rate finder raises the rate until the loss diverges, and handles that itself."""
        return any(type(callback).__name__ == "_LRCallback" for callback in self.trainer.callbacks)  # type: ignore[attr-defined]

    def _explain_divergence(self, step: int) -> str:
        if self.trainer.precision == "16-mixed":
            return "fp16 has probably overflowed, so use the precision bf16-mixed or 32-true"
        return "lower the learning rate" if step else "the data or the initial weights hold extreme values"


@dataclass
class _OverrideLr:
    """Wraps a function that builds an optimizer, and takes no `lr` argument."""

    create_optimizer: OptimizerCallable
    lr: float

    def __call__(self, parameters: Any) -> Optimizer:
        optimizer = self.create_optimizer(parameters)
        for settings in (optimizer.defaults, *optimizer.param_groups):
            settings["lr"] = self.lr
        return optimizer

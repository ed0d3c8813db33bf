"""FSDP2: each device holds a shard of the weights, the gradients and the optimizer's state."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from tsformer_core.blocks import Block
from tsformer_core.errors import require
from tsformer_core.training.task import Task


class Sharded(ModelParallelStrategy):
    """Shards training block by block. Its checkpoints are those of one device, so either resumes the other.

    Weights are loaded and initialized in full, before they are sharded. Scoring gathers them once, since the processes
    may then run the model a different number of times.
    """

    restore_checkpoint_after_setup = False
    lightning_restore_optimizer = True
    load_checkpoint = Strategy.load_checkpoint
    load_model_state_dict = Strategy.load_model_state_dict

    def __init__(self, process_group_backend: str | None = None) -> None:
        super().__init__(
            tensor_parallel_size=1, save_distributed_checkpoint=False, process_group_backend=process_group_backend
        )

    def setup_environment(self) -> None:
        self._data_parallel_size = self.num_nodes * self.num_processes
        super().setup_environment()

    def setup(self, trainer: Trainer) -> None:
        task: Any = self.lightning_module
        require(
            isinstance(task, Task),
            "the strategy fsdp needs a tsformer Task: use ModelParallelStrategy for your own module",
        )
        if trainer.state.fn == "fit" and not isinstance(task, FSDPModule):
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            needs_full_weights = task.optimization.optimizer == "muon" or any(
                isinstance(c, WeightAveraging) for c in callbacks
            )
            require(not needs_full_weights, "Muon and EMA need unsharded weights: remove them, or use the strategy ddp")
            self.model_to_device()
            task.start_run()
            for module in [*(layer for layer in task.modules() if isinstance(layer, Block)), task]:
                fully_shard(module, mesh=self.device_mesh["data_parallel"])
            register_fsdp_forward_method(task, "training_step")
            callbacks.insert(0, _UnshardForEvaluation())
        task.configure_model = lambda: None  # the base class insists on the hook in which a model shards itself
        super().setup(trainer)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        def gather_tensor(value: Any) -> Any:
            gathered = value.full_tensor() if isinstance(value, DTensor) else value
            return gathered.cpu() if self.is_global_zero and gathered is not None else None

        saved = optimizer.state_dict()
        state = {
            index: {name: gather_tensor(value) for name, value in parameter_state.items()}
            for index, parameter_state in saved["state"].items()
        }
        return saved | {"state": state}

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        mesh = self.device_mesh["data_parallel"]
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for index, parameter_state in saved["state"].items():
                placements = weights[index].placements
                parameter_state |= {
                    name: distribute_tensor(value, mesh, placements)
                    for name, value in parameter_state.items()
                    if value.ndim
                }
            optimizer.load_state_dict(saved)


class _UnshardForEvaluation(Callback):
    def _unshard(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module._get_fsdp_state()._lazy_init()  # or the first block to run would take itself for the root
        for module in pl_module.modules():
            if isinstance(module, FSDPModule):
                module.set_reshard_after_forward(False, recurse=False)
                module.unshard()

    def _reshard(self, trainer: Trainer, pl_module: Any) -> None:
        for module in pl_module.modules():
            if isinstance(module, FSDPModule):
                module.set_reshard_after_forward(module is not pl_module, recurse=False)
                module.reshard()

    on_validation_start = on_test_start = on_predict_start = _unshard
    on_validation_end = on_test_end = on_predict_end = _reshard

"""Tasks, data modules, the Trainer and callbacks. Importing this package imports Lightning."""

from tsformer_core.training.averaging import EMA
from tsformer_core.training.batches import BatchData
from tsformer_core.training.optimization import Optimization
from tsformer_core.training.task import Task
from tsformer_core.training.trainer import Trainer

__all__ = ["EMA", "BatchData", "Optimization", "Task", "Trainer"]

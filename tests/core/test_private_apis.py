"""The private names of torch and Lightning that the source sets or overrides. A rename would otherwise be silent."""

from pkgutil import resolve_name

import pytest
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy


@pytest.mark.parametrize(
    "path",
    [
        "lightning.pytorch.cli:LightningCLI._parse_ckpt_path",
        "lightning.pytorch.tuner.lr_finder:_LRCallback",
        "torch:_weight_int8pack_mm",
        "torch:ops.mkldnn._linear_pointwise",
        "torch:ops.mkldnn._reorder_linear_weight",
        "torch.distributed.fsdp:FSDPModule._get_fsdp_state",
        "torch.distributed.fsdp._fully_shard._fsdp_state:FSDPState._lazy_init",
        "torch.fx.experimental._config:use_duck_shape",
    ],
)
def test_the_private_name_exists(path):
    assert resolve_name(path) is not None


@pytest.mark.parametrize(
    ("cls", "attributes"),
    [
        (DDPStrategy, {"_process_group_backend"}),
        (LightningModule, {"_trainer"}),
        (ModelParallelStrategy, {"_data_parallel_size"}),
        (WeightAveraging, {"_average_model", "_latest_update_step"}),
    ],
)
def test_the_private_attributes_exist(cls, attributes):
    assert attributes <= vars(cls()).keys()

"""Parameter-efficient fine-tuning. The head trains under every tuning."""

from tsformer_core.tuning.adapters import Adapters, Prefix
from tsformer_core.tuning.freezing import Freeze, Probe
from tsformer_core.tuning.lora import LoRA, merge_tunings

__all__ = ["Adapters", "Freeze", "LoRA", "Prefix", "Probe", "merge_tunings"]

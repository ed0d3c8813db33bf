"""The interface that the predictors of all domains share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from tsformer_core.errors import InputError
from tsformer_core.inference.attention_maps import AttentionMaps
from tsformer_core.inference.export_graph import ExportGraph
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.io.outputs import PathLike
from tsformer_core.network import Network
from tsformer_core.tuning import merge_tunings


class BasePredictor[Input, Output](ABC):
    """A network with its preprocessing and postprocessing. It does not import Lightning.

    Attributes:
        kind: The kind of checkpoint that the class reads and writes.
        network: The model.
    """

    kind: ClassVar[str]
    network: Network

    @classmethod
    def load(cls, path: PathLike, classes: tuple[type, ...] = ()) -> Self:
        """Read a checkpoint. `classes` are your own network and tuning classes, if it names any."""
        return cls.from_checkpoint(Checkpoint.load(Path(path).expanduser(), cls.kind, classes))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        merge_tunings(checkpoint.network)
        return cls.from_metadata(checkpoint.network, checkpoint.metadata)

    @classmethod
    @abstractmethod
    def from_metadata(cls, network: Any, metadata: dict[str, Any]) -> Self:
        """The inverse of `get_metadata`."""

    @abstractmethod
    def get_metadata(self) -> dict[str, Any]:
        """What a checkpoint must hold besides the network, in primitives and tensors."""

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `load` reads."""
        Checkpoint(self.kind, self.network, self.get_metadata()).save(path)

    @abstractmethod
    def predict(self, inputs: Input, /, *args: Any, **options: Any) -> Output:
        """Preprocess `inputs`, run the network, and postprocess its outputs."""

    def build_export_graph(self, *args: Any, **options: Any) -> ExportGraph:
        """The graph that `tsformer.export` traces."""
        raise InputError(f"a {self.kind} model cannot be exported: only image classifiers and PatchTST can")

    def compute_attention_maps(self, example: Any, layer: int = -1) -> AttentionMaps:
        """The weights of the attention at index `layer`, for one input."""
        raise InputError(f"a {self.kind} model has no attention maps")

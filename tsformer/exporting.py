"""`export`: a predictor as an ONNX graph that needs only onnxruntime."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tsformer.forecasting.forecasts import DEFAULT_QUANTILE_LEVELS
from tsformer.loading import load_predictor
from tsformer_core.errors import require
from tsformer_core.inference.export_graph import ExportGraph
from tsformer_core.io.outputs import PathLike, validate_outputs, write_atomically

log = logging.getLogger(__name__)

TOLERANCE = 1e-3
INT8_TOLERANCE = 0.25
BATCH_SIZE = 7
MAX_FILE_SIZE = 2**31 - 2**24  # of one ONNX file


def export(
    model: PathLike,
    output: PathLike,
    *,
    format: str = "onnx",
    int8: bool = False,
    tolerance: float | None = None,
    images: PathLike | None = None,
    horizon: int | None = None,
    season: Sequence[int] | int | None = None,
    quantiles: Sequence[float] = DEFAULT_QUANTILE_LEVELS,
    future: Sequence[str] | None = None,
) -> float:
    """Write a classifier or a PatchTST forecaster as ONNX, for any batch size, and check it against torch.

    Args:
        model: A checkpoint, a timm name, or `patchtst` for the pretrained forecaster.
        output: The .onnx file, or for timm a directory. It is written only if the check passes.
        format: `onnx`, or `timm` for the weights of an image model.
        int8: Quantize the weights of the linear layers to int8.
        tolerance: The largest difference from torch to accept. By default 0.001, or with `int8` 0.25.
        images: Images to check a classifier on. By default, synthetic shapes.
        horizon: Steps to forecast. By default, the checkpoint's horizon.
        season: The steps in a season, and perhaps in a longer one, or 1 for none. By default, the checkpoint's.
        quantiles: The levels of the quantiles.
        future: Names for the numeric covariates that the graph takes. By default, the checkpoint's.

    Returns:
        The largest difference from torch: of a probability, or of a forecast in its series' standard deviation.

    Raises:
        InputError: The model cannot be exported, or an option is wrong.
    """
    require(format in ("onnx", "timm"), f"--format must be onnx or timm, not {format}")
    tolerance = tolerance if tolerance is not None else INT8_TOLERANCE if int8 else TOLERANCE
    if format == "timm":
        from tsformer_vision.classification.timm_export import export_to_timm

        require(not (int8 or horizon or season), "--format timm takes none of --int8, --horizon and --season")
        return export_to_timm(model, output, images, tolerance)
    is_installed = all(map(find_spec, ("onnx", "onnxruntime", "onnxscript")))
    reason = ", on Python 3.14, because onnxruntime has no build for 3.15" if sys.version_info >= (3, 15) else ""
    require(is_installed, f"export needs onnx, onnxruntime and onnxscript: install tsformer[export]{reason}")
    validate_outputs(output, inputs=[model])
    predictor = load_predictor(model)
    if predictor.kind == "forecasting":
        graph = predictor.build_export_graph(horizon=horizon, season=season, quantiles=quantiles, future=future)
    else:
        require(horizon is season is None and not future, "--horizon, --season and --future are for forecasters")
        graph = predictor.build_export_graph(images=images)
    require(4 * sum(p.numel() for p in graph.parameters()) < MAX_FILE_SIZE, "the model is over ONNX's limit of 2 GiB")

    with torch.no_grad():  # before tracing, which would leave fake tensors in the tables that models cache
        expected = _concatenate_batches([graph.eval()(*batch.values()) for batch in graph.split_samples(BATCH_SIZE)])
    with write_atomically(output) as temporary_path:
        _write_graph(graph, temporary_path)
        if int8:
            _quantize_graph(temporary_path)
        difference = _compare_outputs(graph, temporary_path, expected)
        require(
            difference <= tolerance,
            f"the ONNX graph differs from torch by {difference:.2g}, so it was not written: "
            f"{'leave out --int8, or ' * int8}raise --tolerance from {tolerance}",
        )
    log.info(f"saved {output}, {Path(output).stat().st_size / 1e6:.1f} MB")
    return difference


def _write_graph(graph: ExportGraph, path: Path) -> None:
    from onnx_ir.passes import common
    from onnxscript.optimizer import fold_constants

    example, axes = graph.split_samples(2)[0], dict(enumerate(map(torch.export.Dim, graph.axes)))
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                graph,
                tuple(example.values()),
                input_names=list(example),
                output_names=graph.outputs,
                dynamic_shapes=(axes, *[dict.fromkeys(axes, torch.export.Dim.DYNAMIC)] * len(graph.extra_samples)),
                optimize=False,  # its rewrites take quadratic time and drop small epsilons; onnxruntime has its own
                verbose=False,
            )
    finally:
        exporter.setLevel(level)
    common.InlinePass()(program.model)
    fold_constants(program.model, onnx_shape_inference=True)
    common.RemoveUnusedNodesPass()(program.model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(program.model)
    common.DeduplicateInitializersPass()(program.model)
    common.NameFixPass()(program.model)  # an intermediate value may have an output's name, such as `mean`
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update({key: json.dumps(value) for key, value in graph.metadata.items()})
    program.save(path, external_data=False)


def _quantize_graph(path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantizer infers shapes again, and fails on existing ones
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)


def _compare_outputs(graph: ExportGraph, path: Path, expected: list[np.ndarray]) -> float:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    batches = ({name: x.numpy() for name, x in batch.items()} for batch in graph.split_samples(BATCH_SIZE))
    actual = _concatenate_batches([session.run(None, batch) for batch in batches])
    difference, report = graph.compare(expected, actual)
    log.info(report)
    return difference


def _concatenate_batches(batches: list[Any]) -> list[np.ndarray]:
    return [np.concatenate([np.asarray(part) for part in output]) for output in zip(*batches, strict=True)]

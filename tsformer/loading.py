"""`load_predictor`: the predictor of any checkpoint or pretrained model."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tsformer_core.errors import require
from tsformer_core.io.checkpoints import Checkpoint, is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.weights import read_hub_config
from tsformer_core.predictor import BasePredictor

PREDICTOR_CLASSES = {
    "forecasting": "tsformer.forecasting:Predictor",
    "classification": "tsformer_vision:Predictor",
    "detection": "tsformer_vision:DetectionPredictor",
    "restoration": "tsformer_vision:RestorationPredictor",
    "point-cloud": "tsformer_vision:PointCloudPredictor",
    "text": "tsformer.text:Predictor",
    "audio-classification": "tsformer.audio:AudioPredictor",
    "speech-recognition": "tsformer.audio:Transcriber",
    "vision-language": "tsformer.multimodal:VisionLanguagePredictor",
    "pair-classification": "tsformer.multimodal:PairPredictor",
    "pair-detection": "tsformer.multimodal:PairDetectionPredictor",
}
HUB_KINDS = {"whisper": "speech-recognition", "idefics3": "vision-language", "smolvlm": "vision-language"}


def load_predictor(model: PathLike, classes: tuple[type, ...] = ()) -> BasePredictor[Any, Any]:
    """Return the predictor for a model of any kind.

    Args:
        model: A checkpoint, `patchtst`, a timm name, or the hub name or directory of a Hugging Face model.
        classes: Your own network and tuning classes, if the checkpoint names any.
    """
    if is_checkpoint_name(path := Path(model).expanduser()):
        checkpoint = Checkpoint.load(path, None, classes)
        require(
            checkpoint.kind in PREDICTOR_CLASSES, f"{model} holds a model for {checkpoint.kind}, which has no predictor"
        )
        return resolve_name(PREDICTOR_CLASSES[checkpoint.kind]).from_checkpoint(checkpoint)
    if model == "patchtst":
        return resolve_name(PREDICTOR_CLASSES["forecasting"]).load()
    if "/" in str(model) or path.is_dir():
        return load_hub_predictor(str(model))
    return resolve_name(PREDICTOR_CLASSES["classification"]).open(model)


def load_hub_predictor(name: str) -> BasePredictor[Any, Any]:
    """Return the predictor for the hub name or the directory of a Hugging Face model."""
    config = read_hub_config(name)
    if config.get("model_type") == "detr":
        return resolve_name("tsformer_vision.detection.weights:open_detector")(name)
    return resolve_name(PREDICTOR_CLASSES[HUB_KINDS.get(config.get("model_type", ""), "text")]).from_hub(name, config)

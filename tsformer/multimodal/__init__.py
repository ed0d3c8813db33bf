"""Vision-language models, and cross-modal fusion of two images."""

from typing import TYPE_CHECKING

from tsformer_core.runtime.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from tsformer.multimodal.fusion.detection_predictor import PairDetectionPredictor as PairDetectionPredictor
    from tsformer.multimodal.fusion.detection_task import PairDetectionTask as PairDetectionTask
    from tsformer.multimodal.fusion.detection_task import PairedScenes as PairedScenes
    from tsformer.multimodal.fusion.network import FusedBackbone as FusedBackbone
    from tsformer.multimodal.fusion.predictor import PairPredictor as PairPredictor
    from tsformer.multimodal.fusion.task import PairClassificationTask as PairClassificationTask
    from tsformer.multimodal.fusion.task import PairedImages as PairedImages
    from tsformer.multimodal.vision_language.data import VisualQuestions as VisualQuestions
    from tsformer.multimodal.vision_language.network import VisionLanguageModel as VisionLanguageModel
    from tsformer.multimodal.vision_language.predictor import VisionLanguagePredictor as VisionLanguagePredictor
    from tsformer.multimodal.vision_language.predictor import pretrained as pretrained
    from tsformer.multimodal.vision_language.task import VisionLanguageTask as VisionLanguageTask

_MODULES = {
    "FusedBackbone": ".fusion.network",
    "PairClassificationTask": ".fusion.task",
    "PairDetectionPredictor": ".fusion.detection_predictor",
    "PairDetectionTask": ".fusion.detection_task",
    "PairPredictor": ".fusion.predictor",
    "PairedImages": ".fusion.task",
    "PairedScenes": ".fusion.detection_task",
    "VisionLanguageModel": ".vision_language.network",
    "VisionLanguagePredictor": ".vision_language.predictor",
    "VisionLanguageTask": ".vision_language.task",
    "VisualQuestions": ".vision_language.data",
    "pretrained": ".vision_language.predictor",
}
__all__ = list(_MODULES)
__getattr__ = create_lazy_getattr(__name__, _MODULES)

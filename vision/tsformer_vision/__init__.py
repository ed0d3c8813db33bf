"""Image classification, detection, restoration and point clouds: networks, data, predictors, tasks and jobs."""

from typing import TYPE_CHECKING

from tsformer_core.runtime.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from tsformer_vision.backbones.backbone import Backbone as Backbone
    from tsformer_vision.backbones.backbone import Classifier as Classifier
    from tsformer_vision.backbones.swin import Swin as Swin
    from tsformer_vision.backbones.timm_module import TimmModule as TimmModule
    from tsformer_vision.backbones.vit import ViT as ViT
    from tsformer_vision.backbones.weights import pretrained as pretrained
    from tsformer_vision.classification.distillation import DistillationTask as DistillationTask
    from tsformer_vision.classification.jobs import embed as embed
    from tsformer_vision.classification.predictor import Predictor as Predictor
    from tsformer_vision.classification.task import ClassificationTask as ClassificationTask
    from tsformer_vision.data.augmentation import Augmentation as Augmentation
    from tsformer_vision.data.columns import LabelOptions as LabelOptions
    from tsformer_vision.data.module import ImageData as ImageData
    from tsformer_vision.data.shards import ShardedImages as ShardedImages
    from tsformer_vision.detection.data import DetectionData as DetectionData
    from tsformer_vision.detection.deformable_detr import DeformableDETR as DeformableDETR
    from tsformer_vision.detection.detector import Detector as Detector
    from tsformer_vision.detection.detr import DETR as DETR
    from tsformer_vision.detection.jobs import detect as detect
    from tsformer_vision.detection.predictor import DetectionPredictor as DetectionPredictor
    from tsformer_vision.detection.resnet import FoldedResNet as FoldedResNet
    from tsformer_vision.detection.task import DetectionTask as DetectionTask
    from tsformer_vision.detection.weights import pretrained_detector as pretrained_detector
    from tsformer_vision.jobs import classify as classify
    from tsformer_vision.jobs import evaluate as evaluate
    from tsformer_vision.jobs import finetune as finetune
    from tsformer_vision.point_clouds.point_transformer import PointTransformer as PointTransformer
    from tsformer_vision.point_clouds.predictor import PointCloudPredictor as PointCloudPredictor
    from tsformer_vision.point_clouds.task import PointCloudData as PointCloudData
    from tsformer_vision.point_clouds.task import PointCloudTask as PointCloudTask
    from tsformer_vision.restoration.jobs import restore as restore
    from tsformer_vision.restoration.predictor import RestorationPredictor as RestorationPredictor
    from tsformer_vision.restoration.restormer import Restormer as Restormer
    from tsformer_vision.restoration.task import RestorationData as RestorationData
    from tsformer_vision.restoration.task import RestorationTask as RestorationTask

_MODULES = {
    "Augmentation": ".data.augmentation",
    "Backbone": ".backbones.backbone",
    "ClassificationTask": ".classification.task",
    "Classifier": ".backbones.backbone",
    "DETR": ".detection.detr",
    "DeformableDETR": ".detection.deformable_detr",
    "DetectionData": ".detection.data",
    "DetectionPredictor": ".detection.predictor",
    "DetectionTask": ".detection.task",
    "Detector": ".detection.detector",
    "DistillationTask": ".classification.distillation",
    "FoldedResNet": ".detection.resnet",
    "ImageData": ".data.module",
    "LabelOptions": ".data.columns",
    "PointCloudData": ".point_clouds.task",
    "PointCloudPredictor": ".point_clouds.predictor",
    "PointCloudTask": ".point_clouds.task",
    "PointTransformer": ".point_clouds.point_transformer",
    "Predictor": ".classification.predictor",
    "RestorationData": ".restoration.task",
    "RestorationPredictor": ".restoration.predictor",
    "RestorationTask": ".restoration.task",
    "Restormer": ".restoration.restormer",
    "ShardedImages": ".data.shards",
    "Swin": ".backbones.swin",
    "TimmModule": ".backbones.timm_module",
    "ViT": ".backbones.vit",
    "classify": ".jobs",
    "detect": ".detection.jobs",
    "embed": ".classification.jobs",
    "evaluate": ".jobs",
    "finetune": ".jobs",
    "pretrained": ".backbones.weights",
    "pretrained_detector": ".detection.weights",
    "restore": ".restoration.jobs",
}
__all__ = list(_MODULES)
__getattr__ = create_lazy_getattr(__name__, _MODULES)

"""Text: the networks, their data modules, tasks and predictor. It needs the extra `text`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from tsformer_core.errors import require
from tsformer_core.runtime.lazy import create_lazy_getattr

require(find_spec("tokenizers") and find_spec("sacrebleu"), "text needs more packages: install tsformer[text]")

if TYPE_CHECKING:
    from tsformer.text.data.module import LabelledText as LabelledText
    from tsformer.text.data.module import ParallelText as ParallelText
    from tsformer.text.data.module import PlainText as PlainText
    from tsformer.text.data.module import TaggedText as TaggedText
    from tsformer.text.models.architectures import Decoder as Decoder
    from tsformer.text.models.architectures import Encoder as Encoder
    from tsformer.text.models.architectures import EncoderDecoder as EncoderDecoder
    from tsformer.text.predictor import Predictor as Predictor
    from tsformer.text.predictor import pretrained as pretrained
    from tsformer.text.tasks import LanguageModelTask as LanguageModelTask
    from tsformer.text.tasks import MaskedLanguageTask as MaskedLanguageTask
    from tsformer.text.tasks import TextClassificationTask as TextClassificationTask
    from tsformer.text.tasks import TokenClassificationTask as TokenClassificationTask
    from tsformer.text.tasks import TranslationTask as TranslationTask
    from tsformer_core.generation import Sampling as Sampling

_MODULES = {
    "Decoder": ".models.architectures",
    "Encoder": ".models.architectures",
    "EncoderDecoder": ".models.architectures",
    "LabelledText": ".data.module",
    "LanguageModelTask": ".tasks",
    "MaskedLanguageTask": ".tasks",
    "ParallelText": ".data.module",
    "PlainText": ".data.module",
    "Predictor": ".predictor",
    "Sampling": "tsformer_core.generation",
    "TaggedText": ".data.module",
    "TextClassificationTask": ".tasks",
    "TokenClassificationTask": ".tasks",
    "TranslationTask": ".tasks",
    "pretrained": ".predictor",
}
__all__ = list(_MODULES)
__getattr__ = create_lazy_getattr(__name__, _MODULES)

"""Audio classification and speech recognition. It needs the extra `audio`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from tsformer_core.errors import require
from tsformer_core.runtime.lazy import create_lazy_getattr

require(all(map(find_spec, ("soundfile", "soxr", "tokenizers"))), "audio needs more packages: install tsformer[audio]")

if TYPE_CHECKING:
    from tsformer.audio.classifier import AudioPredictor as AudioPredictor
    from tsformer.audio.data.module import AudioData as AudioData
    from tsformer.audio.data.module import SpeechData as SpeechData
    from tsformer.audio.models.ast import AST as AST
    from tsformer.audio.models.conformer import Conformer as Conformer
    from tsformer.audio.models.encoder import AudioClassifier as AudioClassifier
    from tsformer.audio.models.encoder import AudioEncoder as AudioEncoder
    from tsformer.audio.models.encoder import CTCModel as CTCModel
    from tsformer.audio.models.weights import pretrained as pretrained
    from tsformer.audio.models.whisper import Whisper as Whisper
    from tsformer.audio.models.whisper import WhisperEncoder as WhisperEncoder
    from tsformer.audio.tasks import AudioClassificationTask as AudioClassificationTask
    from tsformer.audio.tasks import SpeechRecognitionTask as SpeechRecognitionTask
    from tsformer.audio.transcriber import Transcriber as Transcriber

_MODULES = {
    "AST": ".models.ast",
    "AudioClassificationTask": ".tasks",
    "AudioClassifier": ".models.encoder",
    "AudioData": ".data.module",
    "AudioEncoder": ".models.encoder",
    "AudioPredictor": ".classifier",
    "CTCModel": ".models.encoder",
    "Conformer": ".models.conformer",
    "SpeechData": ".data.module",
    "SpeechRecognitionTask": ".tasks",
    "Transcriber": ".transcriber",
    "Whisper": ".models.whisper",
    "WhisperEncoder": ".models.whisper",
    "pretrained": ".models.weights",
}
__all__ = list(_MODULES)
__getattr__ = create_lazy_getattr(__name__, _MODULES)

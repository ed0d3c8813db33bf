"""Transformers for time series, images, text and audio."""

from typing import TYPE_CHECKING

from tsformer_core.errors import InputError as InputError
from tsformer_core.errors import Interrupted as Interrupted
from tsformer_core.errors import SkippedSeriesWarning as SkippedSeriesWarning
from tsformer_core.runtime.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from tsformer.attention import plot_attention as plot_attention
    from tsformer.audio.jobs import transcribe as transcribe
    from tsformer.devices import check_devices as check_devices
    from tsformer.dispatching import classify as classify
    from tsformer.dispatching import detect as detect
    from tsformer.dispatching import finetune as finetune
    from tsformer.exporting import export as export
    from tsformer.forecasting.anomaly.jobs import anomalies as anomalies
    from tsformer.forecasting.inspection import inspect as inspect
    from tsformer.forecasting.jobs import backtest as backtest
    from tsformer.forecasting.jobs import forecast as forecast
    from tsformer.forecasting.plot import plot as plot
    from tsformer.generating import generate as generate
    from tsformer.generating import stream as stream
    from tsformer.loading import load_predictor as load_predictor
    from tsformer.text.jobs import tag as tag
    from tsformer_vision import embed as embed
    from tsformer_vision import evaluate as evaluate
    from tsformer_vision.restoration.jobs import restore as restore

_MODULES = {
    "anomalies": ".forecasting.anomaly.jobs",
    "backtest": ".forecasting.jobs",
    "check_devices": ".devices",
    "classify": ".dispatching",
    "detect": ".dispatching",
    "embed": "tsformer_vision",
    "evaluate": "tsformer_vision",
    "export": ".exporting",
    "finetune": ".dispatching",
    "forecast": ".forecasting.jobs",
    "generate": ".generating",
    "inspect": ".forecasting.inspection",
    "load_predictor": ".loading",
    "plot": ".forecasting.plot",
    "plot_attention": ".attention",
    "restore": "tsformer_vision",
    "stream": ".generating",
    "tag": ".text.jobs",
    "transcribe": ".audio.jobs",
}
__all__ = ["InputError", "Interrupted", "SkippedSeriesWarning", *_MODULES]
__getattr__ = create_lazy_getattr(__name__, _MODULES)

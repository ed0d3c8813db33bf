"""Forecasting: the reader, the networks, the predictor, the task and the jobs."""

from typing import TYPE_CHECKING

from tsformer_core.runtime.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from tsformer.forecasting.data.module import SeriesData as SeriesData
    from tsformer.forecasting.data.parquet import ParquetSeries as ParquetSeries
    from tsformer.forecasting.data.synthetic.module import SyntheticData as SyntheticData
    from tsformer.forecasting.inputs import ForecastInput as ForecastInput
    from tsformer.forecasting.masked import MaskedPatchTask as MaskedPatchTask
    from tsformer.forecasting.models.autoformer import Autoformer as Autoformer
    from tsformer.forecasting.models.calendar_patchtst.network import CalendarPatchTST as CalendarPatchTST
    from tsformer.forecasting.models.chronos import Chronos2 as Chronos2
    from tsformer.forecasting.models.chronos import chronos_2 as chronos_2
    from tsformer.forecasting.models.guided import GuidedPatchTST as GuidedPatchTST
    from tsformer.forecasting.models.informer import Informer as Informer
    from tsformer.forecasting.models.parts import Forecaster as Forecaster
    from tsformer.forecasting.models.patchtst import PatchTST as PatchTST
    from tsformer.forecasting.predictor import Predictor as Predictor
    from tsformer.forecasting.predictor import load_network as load_network
    from tsformer.forecasting.pretraining import PretrainingTask as PretrainingTask
    from tsformer.forecasting.task import ForecastTask as ForecastTask
    from tsformer.tables.options import ReadOptions as ReadOptions

_MODULES = {
    "Autoformer": ".models.autoformer",
    "CalendarPatchTST": ".models.calendar_patchtst.network",
    "Chronos2": ".models.chronos",
    "ForecastInput": ".inputs",
    "ForecastTask": ".task",
    "Forecaster": ".models.parts",
    "GuidedPatchTST": ".models.guided",
    "Informer": ".models.informer",
    "MaskedPatchTask": ".masked",
    "ParquetSeries": ".data.parquet",
    "PatchTST": ".models.patchtst",
    "Predictor": ".predictor",
    "PretrainingTask": ".pretraining",
    "ReadOptions": "tsformer.tables.options",
    "SeriesData": ".data.module",
    "SyntheticData": ".data.synthetic.module",
    "chronos_2": ".models.chronos",
    "load_network": ".predictor",
}
__all__ = list(_MODULES)
__getattr__ = create_lazy_getattr(__name__, _MODULES)

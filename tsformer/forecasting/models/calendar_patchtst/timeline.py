"""Where each step lies in the day, the week and the year, and the regressors and rotary angles that follow from it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.dates import DAYS_PER_YEAR, Dates, compute_phases
from tsformer.forecasting.inputs import ForecastInput

ROTARY_HARMONICS = ((1, 2, 3, 6, 12), (1, 2, 3), (1, 2, 3, 5, 12, 26, 61, 146), (1, 2, 4))  # day, week, year, detected
ROTARY_WAVELENGTHS = (7.7, 23.0, 71.0, 220.0, 690.0, 2100.0, 6600.0)
ROTARY_PAIR_COUNT = 32


class Timeline(NamedTuple):
    """The calendar of the past steps and of the queried future steps.

    Attributes:
        time: (1, M), 0 at the first future step.
        cycle_lengths: (B, 3), the steps in a day, a week and a year, or 0.
        is_dated: (B, 1). Without dates, the cycles start at an arbitrary step.
        phases: (B, M, 3), the position in each cycle, from 0 to 1.
        weekdays: (B, M, 7), one-hot, and all 0 without a weekly cycle.
        dates: (B, M) each, and meaningless unless `is_dated`.
        holidays: (B, M, 3), as in `ForecastInput`.
    """

    time: Tensor
    cycle_lengths: Tensor
    is_dated: Tensor
    phases: Tensor
    weekdays: Tensor
    dates: Dates
    holidays: Tensor

    @classmethod
    def from_inputs(cls, inputs: ForecastInput, selection: Tensor) -> "Timeline":
        """`selection` (M,) indexes the steps from the first past one."""
        values = inputs.past_values
        time = (selection - values.size(1))[None]
        blank = torch.zeros_like(values[:, :1], dtype=torch.float32).expand(-1, selection.size(0))
        timestamps = blank.double() if inputs.timestamps is None else inputs.timestamps[:, selection].nan_to_num()
        holidays = blank[..., None].expand(-1, -1, 3) if inputs.holidays is None else inputs.holidays[:, selection]
        given = blank[:, :3] if inputs.cycle_lengths is None else inputs.cycle_lengths.float()
        is_dated = given.amax(1, keepdim=True) > 0
        lengths = torch.where(is_dated, given, infer_cycle_lengths(inputs.season_lengths.float()))

        dates, dated = compute_phases(timestamps, lengths[:, 2:])
        periods = lengths[:, None].clamp(min=1)
        phases = torch.where(is_dated[..., None], dated, (time[..., None] % periods) / periods) * (periods > 1)
        weekday = torch.where(is_dated, dates.weekday, (phases[..., 1] * 7 + 1e-4).long())
        weekdays = (weekday[..., None] == torch.arange(7, device=time.device)) & (periods[..., 1:2] > 1)
        return cls(time.float(), lengths, is_dated, phases, weekdays.float(), dates, holidays.float())

    def compute_fourier_terms(self, cycle: int, count: int) -> Tensor:
        """(B, M, 2 * count): the cosine and the sine of each harmonic of a cycle, or 0 past the Nyquist frequency."""
        harmonics = torch.arange(1, count + 1, device=self.time.device)
        angles = 2 * math.pi * self.phases[..., cycle, None] * harmonics
        is_resolved = harmonics <= self.cycle_lengths[:, cycle, None, None] / 2
        return (torch.stack([angles.cos(), angles.sin()], -1) * is_resolved[..., None]).flatten(2)

    def compute_month_terms(self) -> Tensor:
        """(B, M, 7): the position in the month or, for monthly steps, which weekdays the month has five of."""
        dates, year = self.dates, self.cycle_lengths[:, 2, None, None]
        day, day_count = dates.day_of_month[..., None], dates.count_days_in_month()[..., None]
        angles = 2 * math.pi * day / day_count * torch.arange(1, 3, device=day.device)
        paydays = torch.cat([day == 0, day == 14, day == day_count - 1], -1)
        position = torch.cat([0.5 * angles.cos(), 0.5 * angles.sin(), paydays.float()], -1)
        trading_days = 0.5 * dates.find_fifth_weekdays() - 0.17
        return (position * (year > 40) + trading_days * (year == 12)) * self.is_dated[..., None]

    def compute_day_types(self) -> Tensor:
        """(B, M): 0 for a working day, 1 for a Saturday, and 2 for a Sunday or a holiday."""
        is_holiday = (self.holidays[..., 1] > 0) & (self.cycle_lengths[:, 1:2] > 0)
        return ((self.weekdays[..., 5] + 2 * self.weekdays[..., 6]) * self.is_dated).masked_fill(is_holiday, 2)

    def compute_rotary_angles(self, detected_period: Tensor) -> Tensor:
        """(B, M, ROTARY_PAIR_COUNT). Steps at one hour, weekday or date have a relative angle of 0 in some pairs."""
        period = detected_period.clamp(min=1)
        phases = [*self.phases.unbind(-1), self.time % period / period]
        turns = [phase * n for phase, harmonics in zip(phases, ROTARY_HARMONICS, strict=True) for n in harmonics]
        turns += [(self.time / wavelength).expand_as(phases[0]) for wavelength in ROTARY_WAVELENGTHS]
        return F.pad(2 * math.pi * torch.stack(turns, -1), (0, ROTARY_PAIR_COUNT - len(turns)))


def infer_cycle_lengths(season_lengths: Tensor) -> Tensor:
    """(B, 3): the cycles that (B, 2) seasons usually stand for. A season of an unusual length is treated as a day."""
    short, long = season_lengths.unbind(1)
    is_year = ((short == 4) | (short == 12) | (short == 52)) & (long == 0)
    is_week = (short == 5) | (short == 7)
    is_day = (short > 1) & ~is_year & ~is_week
    week = torch.where(long > 0, long, 7 * short * (short % 24 == 0))
    year = torch.where((long == 0) | (long == 365), short * DAYS_PER_YEAR / 7, long)
    return torch.stack([short * is_day, week * is_day + short * is_week, year * is_week + short * is_year], 1)

"""Random scalars and random processes for a batch of series."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

PROFILE_SIZE = 1440

type Parameter = float | Tensor  # one value for the batch, or (B, 1)


class Sampler:
    """Draws (B, 1) scalars and (B, N) processes, where N is `history_size` plus the horizon."""

    def __init__(self, count: int, history_size: int, horizon: int, generator: torch.Generator) -> None:
        self.count, self.history_size, self.step_count = count, history_size, history_size + horizon
        self.generator, self.device = generator, generator.device
        self.time = torch.arange(self.step_count, device=self.device)[None]
        self.fft_size = 1 << (2 * self.step_count - 1).bit_length()

    def uniform(self, low: Parameter = 0.0, high: Parameter = 1.0, size: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, size, generator=self.generator, device=self.device)

    def log_uniform(self, low: Parameter, high: Parameter, size: int = 1) -> Tensor:
        return low * (high / low) ** self.uniform(size=size)

    def bernoulli(self, probability: Parameter, size: int = 1) -> Tensor:
        return torch.rand(self.count, size, generator=self.generator, device=self.device) < probability

    def sign(self, positive_probability: Parameter) -> Tensor:
        return 2.0 * self.bernoulli(positive_probability) - 1

    def normal(self, size: int | None = None) -> Tensor:
        """White noise, by default for every step."""
        return torch.randn(self.count, size or self.step_count, generator=self.generator, device=self.device)

    def poisson(self, rate: Tensor) -> Tensor:
        return torch.poisson(rate, self.generator)

    def events(self, rate: Parameter) -> Tensor:
        return self.bernoulli(rate, self.step_count)

    def spells(self, rate: Parameter, duration: Parameter) -> Tensor:
        """1 during spells that start at `rate` per step and last about `duration` steps."""
        ends = self.time + (duration * (0.4 * self.normal()).exp()).clamp(min=1).round()
        return ((ends * self.events(rate)).cummax(1).values > self.time).float()

    def matern(self, timescale: Tensor, smoothness: Parameter = 1.0) -> Tensor:
        """A stationary Gaussian process of unit variance. Smoothness 1 is AR(1), and below 1 it has long memory."""
        frequency = torch.linspace(0, math.pi / 2, self.fft_size // 2 + 1, device=self.device)
        amplitude = (1 + (2 * timescale * frequency.sin()).square()) ** (-smoothness / 2)
        amplitude = amplitude * amplitude.square().mean(1, keepdim=True).rsqrt() * math.sqrt(self.fft_size)
        noise = torch.randn(amplitude.shape, dtype=torch.complex64, generator=self.generator, device=self.device)
        noise[:, 0], noise[:, -1] = noise[:, 0].real * 2**0.5, noise[:, -1].real * 2**0.5  # cuFFT needs both real
        return torch.fft.irfft(noise * amplitude)[:, : self.step_count]

    def profile(self, period: Tensor, roughness: Tensor, peakedness: Tensor | None = None) -> Tensor:
        """A standardized periodic function, as a (B, PROFILE_SIZE) table for `evaluate_profile`."""
        harmonics = torch.arange(1, 49, device=self.device)
        amplitude = harmonics**-roughness * (harmonics <= (period / 2).clamp(min=1))
        amplitude = amplitude * (1 + 3 * (harmonics == 4) * (period == 12) * self.bernoulli(0.15))  # 4-4-5 months
        spectrum = torch.complex(self.normal(48), self.normal(48)) * amplitude
        table = standardize(torch.fft.irfft(F.pad(spectrum, (1, 0)), PROFILE_SIZE))
        return table if peakedness is None else standardize((table * (peakedness + 0.01)).exp())

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(x, self.fft_size) * torch.fft.rfft(kernel, self.fft_size)
        return torch.fft.irfft(spectrum)[:, : self.step_count]

    def autoregress(self, x: Tensor, coefficient: Tensor) -> Tensor:
        return self.convolve(x, coefficient.clamp(min=1e-6) ** self.time)

    def hold(self, values: Tensor, changes: Tensor) -> Tensor:
        """Each step takes the value at the latest of `changes`."""
        return values.gather(1, (changes * self.time).cummax(1).values)


def standardize(x: Tensor, step_count: int | None = None) -> Tensor:
    """Scale each row by the mean and the deviation of its first `step_count` steps."""
    std, mean = torch.std_mean(x[:, :step_count], 1, keepdim=True)
    return (x - mean) / (std + 1e-6)


def evaluate_profile(table: Tensor, phase: Tensor) -> Tensor:
    return table.gather(1, (phase * table.size(1) + 1e-3).floor().long() % table.size(1))


def lag(x: Tensor) -> Tensor:
    return F.pad(x[:, :-1], (1, 0))

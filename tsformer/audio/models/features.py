"""Log-mel spectrograms of (B, T) waveforms at 16 kHz, with 100 frames per second."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tsformer_core import kernels

SAMPLE_RATE = 16_000
WINDOW_LENGTH, HOP_LENGTH = 400, 160
KALDI_FFT_SIZE = 512
MIN_LENGTH = SAMPLE_RATE // 20


def pad_waveforms(waveforms: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """Return a (B, T) batch and its (B,) lengths. A waveform of under 50 ms is extended with silence."""
    rows = [F.pad(torch.as_tensor(x), (0, max(MIN_LENGTH - len(x), 0))) for x in waveforms]
    return pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows)))


def create_length_mask(lengths: Tensor, size: int) -> Tensor:
    """(B, size): true at the indices below each of `lengths`."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def compute_log_mel(waveforms: Tensor, lengths: Tensor | None, bin_count: int) -> tuple[Tensor, Tensor | None]:
    """Whisper's front end: (B, C, F) features with a range of 80 dB, zero in padding, and their (B, F) mask."""
    frame_count = waveforms.size(1) // HOP_LENGTH
    # With zeros at its end, a clip's last frame does not depend on whether a longer clip is in the batch.
    padded = waveforms.float() if lengths is None else F.pad(waveforms.float(), (0, WINDOW_LENGTH))
    window = torch.hann_window(WINDOW_LENGTH, device=waveforms.device)
    spectrum = torch.stft(padded, WINDOW_LENGTH, HOP_LENGTH, window=window, return_complex=True)[..., :frame_count]
    energies = _apply_filters(spectrum, bin_count, is_kaldi=False)
    mask = None if lengths is None else create_length_mask(lengths // HOP_LENGTH, frame_count)
    features = (energies if mask is None else energies * mask[:, None]).clamp(min=1e-10).log10()
    features = (features.maximum(features.amax((1, 2), keepdim=True) - 8) + 4) / 4
    return features if mask is None else features * mask[:, None], mask


def compute_filter_bank(waveforms: Tensor, lengths: Tensor, bin_count: int) -> tuple[Tensor, Tensor]:
    """Kaldi's front end, which AST uses: (B, C, F) log energies, zero in padding, and the (B,) frame counts."""
    frames = waveforms.float().unfold(1, WINDOW_LENGTH, HOP_LENGTH)
    frames = frames - frames.mean(2, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], 2)  # pre-emphasis
    spectrum = torch.fft.rfft(frames * torch.hann_window(WINDOW_LENGTH, False, device=frames.device), KALDI_FFT_SIZE)
    energies = _apply_filters(spectrum.mT, bin_count, is_kaldi=True)
    frame_counts = (lengths - WINDOW_LENGTH) // HOP_LENGTH + 1
    features = energies.clamp(min=torch.finfo(torch.float32).eps).log()
    return features * create_length_mask(frame_counts, features.size(2))[:, None], frame_counts


def mask_spectrogram(features: Tensor, max_fraction: float) -> Tensor:
    """SpecAugment (Park et al., 2019): zero two bands of bins, each up to `max_fraction` of them, and short spans."""
    batch_size, bin_count, frame_count = features.shape
    for dim, size, max_width, count in (
        (1, bin_count, max_fraction * bin_count, 2),
        (2, frame_count, max_fraction * 50, 1 + frame_count // 100),
    ):
        centers, widths = torch.rand(2, batch_size, count, 1, device=features.device)
        distances = (torch.arange(size, device=features.device) - centers * size).abs()
        features = features * (2 * distances >= widths * max_width).all(1).unsqueeze(3 - dim)
    return features


def _apply_filters(spectrum: Tensor, bin_count: int, is_kaldi: bool) -> Tensor:
    """From a complex (B, N, F) spectrum to (B, C, F) energies, in fp32: their range exceeds that of fp16."""
    with kernels.disable_autocast(spectrum.device):
        return _get_filters(bin_count, is_kaldi, spectrum.device) @ (spectrum.real.square() + spectrum.imag.square())


@cache
@torch.inference_mode(False)
def _get_filters(bin_count: int, is_kaldi: bool, device: torch.device) -> Tensor:
    """(C, N) triangular filters: Kaldi's on the HTK mel scale, or Slaney's, which have equal areas."""
    fft_size = KALDI_FFT_SIZE if is_kaldi else WINDOW_LENGTH
    points = torch.linspace(0, SAMPLE_RATE / 2, fft_size // 2 + 1, dtype=torch.float64)
    if is_kaldi:
        points = (points / 700).log1p()
        edges = torch.linspace(math.log1p(20 / 700), points[-1], bin_count + 2, dtype=torch.float64)
    else:  # linear below 1 kHz, and logarithmic above
        log_step = math.log(6.4) / 27
        mels = torch.linspace(0, 15 + math.log(SAMPLE_RATE / 2000) / log_step, bin_count + 2, dtype=torch.float64)
        edges = torch.where(mels < 15, mels * 200 / 3, 1000 * (log_step * (mels - 15)).exp())
    low, center, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    filters = torch.minimum((points - low) / (center - low), (high - points) / (high - center)).clamp(min=0)
    return kernels.copy_to_device((filters if is_kaldi else filters * 2 / (high - low)).float(), device)

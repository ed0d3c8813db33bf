from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import tsformer
from tiny_models import add_noise, save_whisper
from tsformer.audio import AST, AudioClassifier, Conformer, CTCModel, Transcriber, Whisper, WhisperEncoder, pretrained
from tsformer.audio.data.files import load_clip
from tsformer.audio.models.features import compute_log_mel, pad_waveforms
from tsformer_core.layers import pool_mean
from tuning_checks import TUNINGS, check_tuning

SIZES = {"width": 16, "depth": 2, "heads": 2}
ENCODERS = {
    "whisper": lambda: WhisperEncoder(**SIZES, max_positions=50),
    "ast": lambda: AST(**SIZES, mel_bins=32, max_frames=100),
    "conformer": lambda: Conformer(**SIZES, kernel_size=5),
}
WAVEFORM = np.sin(np.arange(12_000) ** 1.5 / 300).astype(np.float32) * np.hanning(12_000).astype(np.float32)


def extract_features(waveform, bin_count=80):
    return hf.WhisperFeatureExtractor(bin_count)(waveform, sampling_rate=16_000, return_tensors="pt").input_features


@pytest.mark.parametrize("bin_count", [80, 128])
def test_the_log_mel_spectrogram_equals_that_of_transformers(bin_count):
    waveform = 0.1 * torch.randn(1, 480_000)
    assert_close(
        compute_log_mel(waveform, None, bin_count)[0],
        extract_features(waveform[0].numpy(), bin_count),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("options", [{}, {"language": "de", "translate": True}, {"beams": 3}], ids=str)
@torch.no_grad()
def test_whisper_gives_the_logits_and_the_text_of_transformers(options):
    reference, features, tokens = save_whisper("model"), extract_features(WAVEFORM), torch.randint(300, (1, 9))
    predictor = tsformer.load_predictor("model")
    expected_logits = reference(features, decoder_input_ids=tokens).logits
    assert_close(predictor.network(torch.tensor(WAVEFORM)[None], tokens), expected_logits, atol=1e-4, rtol=0)
    task = "translate" if "translate" in options else "transcribe"
    generated = reference.generate(
        features, language=options.get("language"), task=task, num_beams=options.get("beams", 1), max_new_tokens=12
    )
    expected = predictor.vocabulary.decode(generated[0].tolist()).strip()
    assert expected and tsformer.transcribe("model", (WAVEFORM, 16_000), **options)["text"].item() == expected


@torch.no_grad()
def test_ast_gives_the_pooled_output_of_transformers():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    reference = add_noise(hf.ASTForAudioClassification(hf.ASTConfig(**sizes, max_length=73)))
    reference.save_pretrained("model")
    waveform = WAVEFORM + 0.01 * np.random.default_rng(0).standard_normal(12_000, np.float32)
    features = hf.ASTFeatureExtractor(max_length=73)(waveform, sampling_rate=16_000, return_tensors="pt").input_values
    actual = pool_mean(*pretrained("model").eval()(torch.tensor(waveform)[None]))
    assert_close(actual, reference.base_model(features).pooler_output, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ENCODERS)
@settings(max_examples=10)
@given(lengths=st.lists(st.integers(1, 16_000), min_size=2, max_size=3))
def test_the_output_for_a_clip_does_not_depend_on_its_batch(name, lengths):
    encoder, clips = add_noise(ENCODERS[name]()), [0.1 * torch.randn(length) for length in lengths]
    expected = torch.cat([pool_mean(*encoder(*pad_waveforms([clip]))) for clip in clips])
    assert_close(pool_mean(*encoder(*pad_waveforms(clips))), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [*ENCODERS, "ctc", "decoder"])
@pytest.mark.parametrize("tuning", TUNINGS)
def test_every_tuning_trains_every_network(name, tuning):
    waveforms, lengths = pad_waveforms([WAVEFORM[:4000], WAVEFORM[3000:]])
    if name == "decoder":
        network, tokens = Whisper(ENCODERS["whisper"](), 9, 8, 2, 2), torch.randint(9, (2, 5))
        check_tuning(network, TUNINGS[tuning], lambda model: model(waveforms, tokens))
    else:
        network = CTCModel(ENCODERS["conformer"](), 5) if name == "ctc" else AudioClassifier(ENCODERS[name](), 3)
        check_tuning(network, TUNINGS[tuning], lambda model: model(waveforms, lengths)[0])


def test_ctc_decoding_merges_repeats_and_drops_blanks_and_padding():
    logits = torch.eye(3)[torch.tensor([[0, 0, 2, 0, 1, 1, 2, 1]])]
    assert CTCModel(ENCODERS["conformer"](), 2).decode_greedily(logits, torch.arange(8)[None] < 7) == [[0, 0, 1]]


@pytest.mark.parametrize("name", ["ast", "whisper-encoder", "conformer", "whisper"])
def test_a_saved_model_gives_its_recorded_answer(name):
    path = Path(__file__).parent / "format-1" / f"{name}.ckpt"
    job = tsformer.transcribe if name in ("conformer", "whisper") else tsformer.classify
    actual = job(path, (WAVEFORM, 16_000), precision="32-true")
    pd.testing.assert_frame_equal(actual, pd.read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_the_published_whisper_gives_the_logits_and_the_text_of_transformers(hub, shared):
    directory, clips = (
        hub("openai/whisper-tiny"),
        [load_clip(shared / f"spoken_digits/{n}_jackson_0.wav") for n in range(10)],
    )
    reference, predictor = (
        hf.WhisperForConditionalGeneration.from_pretrained(directory),
        Transcriber.from_hub(str(directory)),
    )
    for waveform in (clips[7], np.concatenate([np.pad(clip, 2000) for clip in clips])):
        features, tokens = extract_features(waveform), torch.tensor([[50258, 50259, 50359, 50363, 4018, 11]])
        expected_logits = reference(features, decoder_input_ids=tokens).logits
        error = (predictor.network(torch.tensor(waveform)[None], tokens) - expected_logits).abs().max()
        assert error < 1e-4
        expected = predictor.vocabulary.decode(reference.generate(features)[0].tolist()).strip()
        assert predictor.predict((waveform, 16_000))["text"].item() == expected

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tsformer.audio import AudioData, SpeechData
from tsformer.audio.data.files import iterate_segments, load_clip
from tsformer.audio.data.samples import write_tones
from tsformer_core.errors import InputError


def create_tone(sample_rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(sample_rate) / sample_rate)


@pytest.mark.parametrize("name", ["a.wav", "é.FLAC", "a.mp3", "a.ogg"])
@pytest.mark.parametrize(("sample_rate", "channel_count"), [(8000, 1), (16_000, 2), (44_100, 2), (48_000, 1)])
def test_every_format_rate_and_channel_count_gives_the_same_waveform(name, sample_rate, channel_count):
    soundfile.write(name, create_tone(sample_rate)[:, None].repeat(channel_count, 1), sample_rate)
    for source in (name, Path(name).read_bytes()):
        waveform = load_clip(source, name)
        assert len(waveform) == 16_000 and np.abs(waveform - create_tone(16_000))[2000:-2000].max() < 0.08


def test_arrays_of_either_layout_and_of_integers_give_the_same_waveform():
    stereo = np.stack([create_tone(8000)] * 2)
    for samples in (stereo, stereo.T, (stereo[0] * 32768).astype(np.int16)):
        assert np.abs(load_clip((samples, 8000), "a") - create_tone(16_000))[500:-500].max() < 0.01


def test_unreadable_recordings_are_named_with_their_cause():
    soundfile.write("long.wav", np.zeros(31 * 8000), 8000)
    soundfile.write("empty.wav", np.zeros(0), 8000)
    soundfile.write("nan.wav", np.full(9, np.nan), 8000, "FLOAT")
    for name in ("text.wav", "memo.m4a"):
        Path(name).write_text("not audio")
    causes = {"long.wav": "30 seconds", "empty.wav": "no samples", "nan.wav": "NaN", "text.wav": "damaged"}
    for name, cause in (causes | {"memo.m4a": "convert it", "none.wav": "No such file"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_clip(name)


@given(sizes=st.lists(st.integers(0, 900), min_size=1, max_size=6), max_length=st.integers(30, 500))
def test_segments_are_bounded_and_join_to_the_recording(sizes, max_length):
    blocks = [np.random.default_rng(size).standard_normal(size, np.float32) for size in sizes]
    segments = list(iterate_segments(blocks, max_length))
    assert max(map(len, segments)) <= max_length and np.array_equal(np.concatenate(segments), np.concatenate(blocks))


def test_a_segment_ends_in_a_pause():
    waveform = np.ones(100_000, np.float32)
    waveform[50_000:55_000] = 0
    assert 50_000 < len(next(iterate_segments([waveform], 64_000))) < 55_000


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ","), ("utf-16", "\t"), ("cp1252", ";")])
def test_a_table_reads_the_same_however_it_was_saved(encoding, separator):
    files = sorted(write_tones(Path("tones"), 1, 0, 0).rglob("*.wav"))
    names = [str(file).replace("/", "\\") for file in files] + ["none.wav"]
    table = pd.DataFrame({"Transcription": ["007", "café, au lait", "NA", "x"], "file_name": names})
    Path("a.csv").write_bytes(f"Calls\r\n\r\n{table.to_csv(sep=separator)}\r\n".encode(encoding))
    listing = SpeechData("a.csv").listing
    assert [x[:2] for x in listing.splits["train"]] == list(zip(files, ["007", "café, au lait", "NA"], strict=True))
    assert len(listing.skipped) == 1 and "none.wav" in listing.skipped[0]


def test_bare_names_and_absolute_paths_take_their_class_from_their_directory():
    first, second, _ = sorted(write_tones(Path("tones"), 1, 0, 0).rglob("*.wav"))
    Path("model.ckpt").touch()
    Path("a.csv").write_text(
        f"file\n{first.rename(first.with_name('unique.wav')).name}\n{second.absolute()}\n000.wav\n"
    )
    listing = AudioData("a.csv").listing
    assert [x.target for x in listing.splits["train"]] == ["falling", "level"]
    assert "matches several files" in listing.skipped[0] and Path("model.ckpt") not in listing.get_input_files()


def test_no_speaker_is_in_two_splits():
    files = sorted(write_tones(Path("tones"), 8, 0, 2).rglob("*.wav"))
    speakers = [f"{'new' * (file.stem == '000' and 'test' in file.parts)}{int(file.stem) % 4}" for file in files]
    pd.DataFrame({"path": files, "Speaker": speakers}).to_csv("tones/metadata.csv")
    dataset = AudioData("tones", group=["speaker"]).dataset
    train, val, test = ({x.groups for x in dataset.splits[split]} for split in ("train", "val", "test"))
    assert (len(train), len(val), test) == (3, 1, {("speaker=new0",)}) and not train & val
    assert dataset.class_names == ["falling", "level", "rising"]

"""The audio commands. `finetune` and `classify` also take audio."""

import sys
from argparse import ArgumentParser
from typing import Any

import tsformer
from tsformer.cli.commands.base import AddCommand, add_precision_option, finish_command
from tsformer_core.runtime.memory import pause_garbage_collector


def add_commands(add_command: AddCommand) -> None:
    _add_transcribe_options(add_command("transcribe", "transcribe speech", _run_transcribe))


def _add_transcribe_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or a Whisper model such as openai/whisper-base")
    add("audio", nargs="+", metavar="AUDIO", help="WAV, FLAC, MP3 or Ogg files, directories and zip archives")
    add("--language", metavar="CODE", help="the spoken language, such as de (default: detected)")
    add("--translate", action="store_true", help="translate the speech to English")
    add("--beams", type=int, metavar="N", help="the width of a beam search")
    add("--output", metavar="FILE", help="write the transcripts to a .csv, .tsv, .parquet or .xlsx file")
    add("--batch-size", type=int, metavar="N", help="segments in a step")
    add_precision_option(parser, "32-true")


def _run_transcribe(model: str, audio: list[str], **options: Any) -> int:
    if "output" in options:
        return finish_command(tsformer.transcribe(model, audio, **options), show=False)
    with pause_garbage_collector(freeze="torch" not in sys.modules):  # it would scan every new module many times
        from tsformer.audio.data.inputs import collect_recordings
        from tsformer.audio.jobs import transcribe_recordings

    recordings = collect_recordings(audio)
    texts, skipped = transcribe_recordings(model, recordings, **options)
    for message in skipped:
        print(message, file=sys.stderr)
    for name, text in texts.items():
        line = f"{name}\t{text}\n" if len(recordings) > 1 else f"{text}\n"
        sys.stdout.buffer.write(line.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
    return 1 if skipped else 0

"""Recognizes audio files by name, without the packages that decode them."""

# The last four are listed so that they are reported as unreadable, not silently ignored.
AUDIO_SUFFIXES = tuple(".wav .flac .mp3 .ogg .oga .opus .aif .aiff .m4a .aac .wma .amr".split())


def has_audio_suffix(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)

"""The text commands."""

import sys
from argparse import ArgumentParser
from itertools import chain
from typing import Any

import tsformer
from tsformer.cli.commands.base import AddCommand, add_precision_option, finish_command
from tsformer_core.runtime.memory import pause_garbage_collector


def add_commands(add_command: AddCommand) -> None:
    _add_generate_options(add_command("generate", "continue or translate a text", _run_generate))
    _add_tag_options(add_command("tag", "find the named entities in texts", _run_tag))


def _add_generate_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or the hub name or directory of a pretrained model")
    add("prompt", metavar="PROMPT", help="the text to continue or to translate")
    add("--image", metavar="FILE", help="the image that a vision-language model is asked about")
    add("--image-size", type=int, metavar="PIXELS", help="the longer side for SmolVLM (default: 2048; 512 is faster)")
    add("--max-tokens", type=int, metavar="N", help="the maximum number of new tokens (default: 100)")
    add("--temperature", type=float, metavar="T", help="0, the default, is greedy decoding")
    add("--top-k", type=int, metavar="K", help="sample only from the K most probable tokens")
    add("--top-p", type=float, metavar="P", help="sample only from the most probable tokens of total probability P")
    add("--repetition-penalty", type=float, metavar="R", help="above 1, makes repeats less likely")
    add("--beams", type=int, metavar="N", help="the width of a beam search")
    add("--draft", metavar="CKPT_OR_NAME", help="a smaller model, for speculative decoding")
    add("--chat", action="store_true", help="apply the model's chat template to the prompt")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--int8", action="store_true", help="quantize the weights to 8 bits")
    add_precision_option(parser, "32-true")


def _add_tag_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or the hub name or directory of a token classifier")
    add("texts", nargs="*", metavar="TEXT", help="the texts to tag")
    add("--file", metavar="FILE", help="read one text from each line of this file instead")
    add("--output", metavar="FILE", help="write the entities to a .csv, .tsv, .parquet or .xlsx file")
    add_precision_option(parser, "32-true")


def _run_tag(**options: Any) -> int:
    return finish_command(tsformer.tag(**options), show="output" not in options)


def _run_generate(**options: Any) -> int:
    with pause_garbage_collector(freeze="torch" not in sys.modules):  # it would scan every new module many times
        job = tsformer.stream
    for chunk in chain(job(**options), "\n"):
        sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
    return 0

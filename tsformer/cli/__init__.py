"""The `tsformer` and `lightning` commands: they parse, call the Python API, and print."""

import logging
import os
import sys
import warnings

from tsformer.cli.arguments import LIGHTNING_COMMANDS, build_parser
from tsformer_core.errors import InputError, Interrupted, SkippedSeriesWarning, is_out_of_memory
from tsformer_core.runtime.memory import keep_freed_memory, pause_garbage_collector

MEMORY_ADVICE = {
    "forecast": "lower --horizon, or take fewer series",
    "backtest": "lower --horizon or --windows, or take fewer series",
    "finetune": "lower --batch-size or --image-size",
    "classify": "lower --batch-size",
    "evaluate": "lower --batch-size",
    "detect": "use a model with a smaller --image-size",
    "restore": "lower --tile-size",
    "embed": "lower --batch-size",
    "transcribe": "lower --batch-size or --beams",
    "generate": "lower --max-tokens or --beams, or add --int8",
    "fit": "lower --data.batch_size and raise --trainer.accumulate_grad_batches, or set --model.gradient_checkpointing",
}


def main(arguments: list[str] | None = None) -> int:
    """Return 0 when done, 1 when some inputs were skipped, and 2 when the input or the options are wrong."""
    arguments = sys.argv[1:] if arguments is None else arguments
    handler = logging.StreamHandler()
    for name in ("tsformer", "tsformer_vision", "tsformer_core"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    try:
        keep_freed_memory()
        if arguments and arguments[0] in LIGHTNING_COMMANDS:
            with pause_garbage_collector(freeze="torch" not in sys.modules):
                from tsformer.cli import lightning

            lightning.run(arguments)
            return 0
        options = vars(build_parser().parse_args(arguments or ["--help"]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SkippedSeriesWarning)  # the log has named each series
            return options.pop("handler")(**options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # the consumer closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            print(f"error: out of memory: {MEMORY_ADVICE.get(arguments[0], MEMORY_ADVICE['fit'])}", file=sys.stderr)
        elif "gloo" in str(error) and "by peer" in str(error):
            print("error: another process of this run has ended. If it says nothing, it was killed", file=sys.stderr)
        else:
            raise
        return 1
    except Interrupted as stop:
        print(stop, file=sys.stderr, end="\n" if stop.message else "")
        return 128 + stop.signal
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        if stop.code is None:  # how Lightning ends on SIGTERM, which would look like success
            return 143
        raise

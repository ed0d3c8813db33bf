"""Reduces jsonargparse's nested error reports to one line, with a suggestion for a mistyped name."""

import re
import sys
from difflib import get_close_matches
from pkgutil import resolve_name

from tsformer_core.network import Network, Tuning, list_init_parameters
from tsformer_core.training import Trainer

TOP_LEVEL_KEYS = "config print_config seed_everything model data trainer optimizer lr_scheduler ckpt_path output"
_NOISE = re.compile(
    r"Parser key |Does not validate|Subtypes:|Errors:|Given value|Expected a path|Expected a <class 'NoneType'>|$"
)


def summarize_config_error(report: str) -> str:
    if match := re.search(r"(?:unrecognized arguments: --|does not accept option ')([\w.]+)", report):
        candidates = [*TOP_LEVEL_KEYS.split(), *(f"trainer.{name}" for name in list_init_parameters(Trainer))]
        return f"unknown key {match[1]}{_suggest(match[1], candidates)}"
    keys = re.findall(r'Parser key "([^"]+)"', report)
    if keys and (match := re.search(r"Option '([\w.]+)' is not accepted", report)):
        prefix = ".".join(keys)
        candidates = [f"{prefix}.{name}" for name in _list_accepted_keys(keys[-1], report[: match.start()])]
        return f"unknown key {prefix}.{match[1]}{_suggest(f'{prefix}.{match[1]}', candidates, len(prefix) + 1)}"
    lines = [line.strip().removeprefix("- ") for line in report.splitlines()]
    cause = " ".join(dict.fromkeys(line for line in lines if not _NOISE.match(line)))
    cause = re.sub(r"<class '([\w.]+)'>|typing\.", r"\1", cause) or lines[0]
    if match := re.search(r"module '([\w.]+)' has no attribute '(\w+)'", cause):
        module = sys.modules.get(match[1])
        cause += _suggest(match[2], list(getattr(module, "__all__", dir(module))))
    return f"{'.'.join(keys)}: {cause}" if keys else cause


def _list_accepted_keys(key: str, report: str) -> set[str]:
    """The constructor parameters of the imported classes that `key` accepts. The report names the base of a union."""
    base_paths = re.findall(r"Subtypes: \[[^<]*<class '(\w+\.[\w.]+)'>", report)
    base = {"network": Network, "tuning": Tuning}.get(key) or (base_paths and resolve_name(base_paths[-1]))
    classes, names = [base] if base else [], set()
    while classes:
        cls = classes.pop()
        names |= set(list_init_parameters(cls))
        classes += cls.__subclasses__()
    return names


def _suggest(name: str, candidates: list[str], prefix_length: int = 0) -> str:
    by_suffix = {candidate[prefix_length:].lower(): candidate for candidate in sorted(candidates) if candidate != name}
    matches = get_close_matches(name[prefix_length:].lower(), by_suffix, n=1, cutoff=0.7)
    return f": did you mean {by_suffix[matches[0]]}?" if matches else ""

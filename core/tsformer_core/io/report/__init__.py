"""Self-contained HTML reports: one layout, one style and one chart, which each report fills in.

Templates escape every value, and scripts write users' text only through `textContent`.
"""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tsformer_core.io.outputs import PathLike, write_atomically


def write_report_page(path: PathLike, template: Path, **values: Any) -> None:
    """Render a template that extends `page.html`. It needs `title`, `summary`, `notes`, and `data` for its script."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": _format_number, "percent": _format_percent}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(environment.get_template(template.name).render(values), "utf-8", "replace")


def _format_number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _format_percent(fraction: float) -> str:
    return "n/a" if math.isnan(fraction) else f"{fraction:.1%}"

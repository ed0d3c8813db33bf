"""Renders chat templates, with the Jinja extensions that templates on the Hugging Face hub rely on."""

import json
import time
from functools import partial
from typing import ClassVar

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tsformer_core.errors import InputError


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's tokens for training, and renders as its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_template_error(message: str) -> None:
    raise TemplateError(message)


def render_chat_template(template: str, message: str | list[dict[str, str]], **special_tokens: str | None) -> str:
    """Return the prompt for one user message, which is a string or a list of typed parts."""
    extensions = [loopcontrols, _GenerationTag]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own filter escapes HTML
    environment.globals |= {"raise_exception": _raise_template_error, "strftime_now": time.strftime}
    variables = {"messages": [{"role": "user", "content": message}], "tools": None, "documents": None}
    try:
        return environment.from_string(template).render(**variables, **special_tokens, add_generation_prompt=True)
    except TemplateError as error:
        raise InputError(f"cannot render the model's chat template: {error}") from error

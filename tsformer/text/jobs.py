"""`tag`."""

from collections.abc import Sequence

import pandas as pd

from tsformer.text.data.files import read_text
from tsformer.text.entities import Entity
from tsformer.text.predictor import Predictor
from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, validate_outputs
from tsformer_core.io.tables import validate_table_format, write_table


def tag(
    model: PathLike,
    texts: str | Sequence[str] = (),
    *,
    file: PathLike | None = None,
    output: PathLike | None = None,
    precision: str = "32-true",
) -> pd.DataFrame:
    """Find the named entities in texts of any length.

    Args:
        model: A checkpoint of token classification, or the hub name or the directory of a BERT or RoBERTa tagger.
        texts: One text or several.
        file: A file with one text on each line, instead of `texts`.
        output: A .csv, .tsv, .parquet or .xlsx file that also gets the result.
        precision: `32-true`, `bf16-mixed`, `16-mixed` or `auto`.

    Returns:
        A row for each entity: `text_index`, `entity`, `label`, `start`, `end` and `probability`. The entity is
        `texts[text_index][start:end]`.

    Raises:
        InputError: The model, the file or an option is wrong.
    """
    texts = [texts] if isinstance(texts, str) else list(texts)
    require(bool(texts) != bool(file), "give either texts or a --file")
    kernels.validate_precision(precision)
    validate_table_format(output)
    validate_outputs(output, inputs=[model, file])
    texts = texts or read_text(str(file)).split("\n")
    predictor = Predictor.open(model).optimize_in_place(precision)
    rows = [(index, *entity) for index, text in enumerate(texts) for entity in predictor.tag(text)]
    table = pd.DataFrame(rows, columns=["text_index", *Entity._fields])
    if output:
        write_table(table, output)
    return table

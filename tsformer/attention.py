"""`plot_attention`: heatmaps of a model's attention weights for a text, a series or an image."""

from typing import TYPE_CHECKING, Any

from tsformer.loading import load_predictor
from tsformer_core.inference.attention_maps import AttentionMaps
from tsformer_core.predictor import BasePredictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LABEL_COUNT = 60
MAX_HEAD_COUNT = 16


def plot_attention(model: Any, example: Any, layer: int = -1, season: int | None = None) -> "Figure":
    """Draw the attention of one layer, with a panel for each head. Over an image it is the last layer's mean.

    Args:
        model: A `Predictor` of any kind, a checkpoint, a pretrained model's name, or `patchtst`.
        example: A text, the values of a series, or the path of an image. An encoder-decoder translates the text first.
        layer: Which attention, in the order they run. An encoder-decoder's last is its cross-attention.
        season: The steps in the series' season.
    """
    from matplotlib import pyplot

    predictor = model if isinstance(model, BasePredictor) else load_predictor(model)
    options = {"season": season} if season and predictor.kind == "forecasting" else {}
    maps = predictor.compute_attention_maps(example, layer, **options)
    head_count = min(len(maps.weights), MAX_HEAD_COUNT)
    column_count = min(head_count, 4)
    row_count = -(-head_count // column_count)
    figure, axes = pyplot.subplots(
        row_count, column_count, figsize=(4 * column_count, 4 * row_count), squeeze=False, layout="constrained"
    )
    for head, axis in enumerate(axes.flat):
        if head >= head_count or maps.image is not None:
            axis.set_axis_off()
        if head < head_count:
            _draw_head(axis, maps, head)
    return figure


def _draw_head(axis: Any, maps: AttentionMaps, head: int) -> None:
    if maps.image is not None:
        extent = axis.imshow(maps.image).get_extent()
        axis.imshow(maps.weights[head].numpy(), "magma", alpha=0.6, extent=extent, interpolation="bilinear")
        return
    axis.imshow(maps.weights[head].numpy(), "magma", aspect="auto", vmin=0)
    axis.set_title(f"head {head}")
    for set_ticks, labels, rotation in (
        (axis.set_yticks, maps.query_labels, 0),
        (axis.set_xticks, maps.key_labels, 90),
    ):
        step = len(labels) // MAX_LABEL_COUNT + 1
        set_ticks(range(len(labels))[::step], labels[::step], rotation=rotation, fontsize=7, parse_math=False)

"""Draws detections on an image."""

import zlib

from PIL import Image, ImageDraw, ImageFont


def draw_objects(image: Image.Image, objects: list[tuple]) -> Image.Image:
    """Return a copy of `image` with each label, score and box. A class has the same color in every image."""
    image = image.copy()
    draw, line_width = ImageDraw.Draw(image), max(round(max(image.size) / 400), 1)
    font = ImageFont.load_default(max(6 * line_width, 10))
    for label, score, *box in reversed(objects):  # the best are on top
        color = f"hsl({zlib.crc32(label.encode(errors='replace')) % 360}, 90%, 32%)"
        caption = f"{' '.join(label.split())} {score:.2f}"
        draw.rectangle(box, outline=color, width=line_width)
        draw.rectangle(draw.textbbox(box[:2], caption, font, "lt", stroke_width=1), fill=color)
        draw.text(box[:2], caption, "white", font, "lt")
    return image

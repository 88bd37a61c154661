"""A confusion matrix as a picture."""

from collections import Counter
from collections.abc import Callable, Mapping

from PIL import Image

from acl_jax.viz.canvas import FAINT_INK, INK, WHITE, Canvas, Colour

_MOST_CLASSES = 40
_TEXT_SIZE, _LONGEST_NAME, _MARGIN = 15, 200, 16  # Pixels.
_RIGHT, _WRONG, _LINE = (35, 110, 190), (215, 60, 45), (225, 228, 232)


def confusion_picture(confusions: Mapping[tuple[int, int], int], name_of: Callable[[int], str]) -> Image.Image:
    """A row for each true class, and a column for each predicted one. Of many classes, the most confused are drawn."""
    totals, errors = Counter[int](), Counter[int]()
    for (true, predicted), count in sorted(confusions.items()):
        totals[true] += count
        for index in (true, predicted):
            errors[index] += count * (true != predicted)
    columns = sorted(index for index, _ in errors.most_common(_MOST_CLASSES))
    rows = [index for index in columns if index in totals]
    title = f"Top-1 {1 - errors.total() / 2 / totals.total():.2%} of {totals.total():,} samples"
    title += f"; the {len(columns)} most confused of {len(errors):,} classes" * (len(errors) > len(columns))

    ruler = Canvas(Image.new("RGB", (1, 1)), _TEXT_SIZE)
    names = {index: ruler.shortened(name_of(index), _LONGEST_NAME) for index in columns}
    line, room = ruler.line_height, max(map(ruler.width_of, names.values())) + 2 * ruler.gap
    cell = max(ruler.width_of(str(max(confusions.values()))) + 3 * ruler.gap, 44 if len(columns) <= 12 else 28)
    left, top = _MARGIN + line + room, _MARGIN + 3 * line + room
    right, bottom = left + cell * len(columns), top + cell * len(rows)
    width = max(right + ruler.width_of("100.0%") + 2 * ruler.gap, _MARGIN + ruler.width_of(title)) + _MARGIN
    canvas = Canvas(Image.new("RGB", (width, bottom + _MARGIN), WHITE), _TEXT_SIZE)

    canvas.write(_MARGIN, _MARGIN + line / 2, title)
    canvas.write((left + right) / 2, _MARGIN + 2.3 * line, "predicted", FAINT_INK, "mm")
    _write_upwards(canvas, _MARGIN, (top + bottom + ruler.width_of("true")) // 2, "true", FAINT_INK)
    for column, predicted in enumerate(columns):
        _write_upwards(canvas, left + column * cell + (cell - line) // 2, top - ruler.gap, names[predicted], INK)
    for row, true in enumerate(rows):
        y = top + row * cell
        canvas.write(left - ruler.gap, y + cell / 2, names[true], anchor="rm")
        accuracy = confusions.get((true, true), 0) / totals[true]
        canvas.write(right + 2 * ruler.gap, y + cell / 2, f"{accuracy:.1%}", FAINT_INK)
        for column, predicted in enumerate(columns):
            x, count = left + column * cell, confusions.get((true, predicted), 0)
            strength = (count / totals[true]) ** 0.5  # The root lets a few mistakes show.
            colour = _RIGHT if true == predicted else _WRONG
            canvas.pen.rectangle((x, y, x + cell, y + cell), (*colour, round(255 * strength)), _LINE)
            if count:
                canvas.write(x + cell / 2, y + cell / 2, str(count), WHITE if strength > 0.7 else INK, "mm")
    return canvas.image


def _write_upwards(canvas: Canvas, left: int, bottom: int, text: str, colour: Colour) -> None:
    strip = Canvas(Image.new("RGB", (canvas.width_of(text) + 1, canvas.line_height), WHITE), canvas.text_size)
    strip.write(0, canvas.line_height / 2, text, colour)
    canvas.image.paste(strip.image.transpose(Image.Transpose.ROTATE_90), (left, bottom - strip.image.width))

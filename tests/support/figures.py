"""Reading a figure back as a person would: by its tick labels, its cells' text and its legend."""

from matplotlib.colors import to_hex


def panel(figure, title):
    (axes,) = (axes for axes in figure.axes if axes.get_title("left").startswith(title))
    return axes


def _indices(axes):
    """The (row, column) that the ticks give each place of a grid; places under dots have none."""
    rows, columns = ([label.get_text() for label in axis.get_ticklabels()] for axis in (axes.yaxis, axes.xaxis))
    return {
        (y, x): (int(row), int(column))
        for y, row in enumerate(rows)
        for x, column in enumerate(columns)
        if row and column
    }


def texts(axes):
    """The text of each cell that has any, by (row, column)."""
    by_place = {(int(text.get_position()[1]), int(text.get_position()[0])): text.get_text() for text in axes.texts}
    return {index: by_place[place] for place, index in _indices(axes).items() if place in by_place}


def legend(figure):
    """The meaning of each colour."""
    return {to_hex(key.get_facecolor()): key.get_label() for key in figure.legends[0].legend_handles}


def cells_marked(axes, meaning):
    """The (row, column) of each cell that has the legend's colour for `meaning`."""
    colours, meanings = axes.collections[0].get_array(), legend(axes.figure)
    return {index for place, index in _indices(axes).items() if meanings.get(to_hex(colours[place].data)) == meaning}


def boxed(axes):
    """The (row, column) of each cell inside the outline."""
    box = axes.patches[0].get_bbox()
    return {index for (y, x), index in _indices(axes).items() if box.contains(x + 0.5, y + 0.5)}


def words(figure):
    return [text.get_text() for holder in (figure, *figure.axes) for text in holder.texts]

"""Where `--draw` puts its pictures. Nothing appears until all are drawn."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from PIL import Image

from acl_jax.core.files import atomic_file, atomic_folder

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}

Album = Callable[[Path, Image.Image], Path]  # Stores the picture of an input, and says where it will be.


@contextmanager
def picture_file(path: Path) -> Iterator[Callable[[Image.Image], None]]:
    if path.suffix.lower() not in _FORMATS:
        raise typer.BadParameter(f"--draw must end in .png, .jpg or .webp, got {path.name!r}")
    with atomic_file(path) as file:
        yield lambda picture: picture.save(file, _FORMATS[path.suffix.lower()], quality=90)


@contextmanager
def album(target: Path, inputs: Sequence[Path]) -> Iterator[Album]:
    """One file, or a folder with a picture for each input, at its path below the folder that they share."""
    if len(inputs) == 1 and target.suffix and not target.is_dir():
        with picture_file(target) as save:

            def store_alone(source: Path, picture: Image.Image) -> Path:
                save(picture)
                return target

            yield store_alone
        return
    if target.suffix.lower() in _FORMATS and not target.is_dir():
        raise typer.BadParameter(f"there are {len(inputs):,} inputs, so --draw must name a new folder, got {target}")
    places = {path: Path(os.path.abspath(path)) for path in inputs}  # noqa: PTH100  Links keep their own names.
    root = os.path.commonpath([place.parent for place in places.values()])
    # Two inputs that differ only in their extensions keep them.
    names = {path: place.relative_to(root).with_suffix(".png") for path, place in places.items()}
    if len(set(names.values())) < len(set(places.values())):
        names = {path: Path(f"{place.relative_to(root)}.png") for path, place in places.items()}
    with atomic_folder(target) as folder:

        def store(source: Path, picture: Image.Image) -> Path:
            (folder / names[source]).parent.mkdir(parents=True, exist_ok=True)
            picture.save(folder / names[source])
            return target / names[source]

        yield store

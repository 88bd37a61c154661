"""The forms of resizes."""

from acl_jax.backends.cpu.form import TYPES, Form, Site, for_each
from acl_jax.codegen.kernels import resize
from acl_jax.core.layout import NCHW
from acl_jax.kernels import resize as resizing
from acl_jax.ops.layer import EIGHT_BIT_TYPES


def _resize(site: Site) -> Form | None:
    x, (images, *image), is_nearest = site.x, site.x.shape, site.node.kind == "resize_nearest"
    if x.dtype not in TYPES:
        return None
    if x.layout == NCHW or (x.dtype in EIGHT_BIT_TYPES and site.rounding.name == "xnnpack" and not is_nearest):
        return None
    sampling = resizing.Sampling(site.option("align_corners", False), site.option("half_pixel_centers", False))
    sizes = list(zip(x.shape[1:3], site.output.shape[1:3], strict=True))
    if is_nearest:
        picks = [resizing.nearest_indices(*pair, sampling) for pair in sizes]
        return for_each(
            images, lambda plan, source, out: resize.nearest(plan, source, out, image, x.dtype.itemsize, picks)
        )
    neighbours = [resizing.bilinear_neighbours(x.dtype)(*pair, sampling) for pair in sizes]
    return for_each(images, lambda plan, source, out: resize.bilinear(plan, source, out, image, x.dtype, neighbours))


FORMS = {
    "resize_bilinear": _resize,
    "resize_nearest": _resize,
}

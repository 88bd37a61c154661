"""The errors that acl_jax raises on bad input."""


class ValidationError(ValueError):
    """A layer's arguments, or a model's inputs, are not acceptable.

    >>> acl.PaddingSize(top=-1)
    Traceback (most recent call last):
    acl_jax.core.errors.ValidationError: top must be an integer of at least 0, got -1
    """


class ModelError(ValueError):
    """A file is not a well-formed model.

    >>> acl.load(b"")
    Traceback (most recent call last):
    acl_jax.core.errors.ModelError: the model is empty
    """


class UnsupportedError(ModelError):
    """A well-formed model needs operators or types that cannot be run. The message lists all of them.

    >>> issubclass(acl.UnsupportedError, acl.ModelError)
    True
    """


def require(condition: object, message: str) -> None:
    """Raise `ValidationError(message)` unless `condition` holds."""
    if not condition:
        raise ValidationError(message)

"""`python -m acl_jax`, the same as `acl-jax`."""

from acl_jax.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

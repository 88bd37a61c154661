"""The `acl-jax` command line."""

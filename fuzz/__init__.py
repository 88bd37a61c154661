"""Coverage-guided fuzzers. They need `atheris`, and are run by hand."""

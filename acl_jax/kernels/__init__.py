"""Pure array functions, one algorithm a file."""

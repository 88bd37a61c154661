"""`Model`: a graph compiled into one program, for any batch size."""

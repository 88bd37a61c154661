"""The layer functions: normalise the arguments, validate, choose a method and run its plan."""

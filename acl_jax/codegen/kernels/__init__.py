"""The microkernels, each beside the function that turns a whole operation into calls of it."""

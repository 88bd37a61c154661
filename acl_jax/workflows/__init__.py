"""Jobs around a model: reading inputs, comparing, dumping, evaluating and calibrating."""

"""An audio file as a model's input: its samples, or the features that a front end makes of them."""

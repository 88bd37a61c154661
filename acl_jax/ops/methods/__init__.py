"""One file a method: when it applies, how it packs weights, and the steps that it runs."""

"""The network, as pure Flax and jraph functions with no I/O."""

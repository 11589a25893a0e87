"""The network: pure Flax and jraph, with no I/O."""

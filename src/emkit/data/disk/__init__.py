"""Writing files whole or not at all, and private scratch folders."""

"""What was observed: rows, their columns, their batches, and the files they come from."""

"""Results and measurements: tensors with names."""

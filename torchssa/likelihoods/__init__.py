"""The probability of data under a model, in torch."""

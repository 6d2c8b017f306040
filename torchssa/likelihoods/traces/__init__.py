"""The likelihoods of time-lapse traces: a particle filter, and a linear-noise filter."""

"""Exact simulation: one event loop, its two selectors, and launchers for CPU and CUDA."""

"""The block sampler and its posterior. Every tensor has a leading axis of chains."""

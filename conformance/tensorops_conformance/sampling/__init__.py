"""Random arguments for the generators: small ones in `draw`, and hard data in `sampler`."""

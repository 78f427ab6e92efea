"""Passes that cut kernels into tiles and move those between tiers."""

"""Fitted model → plan (plain arrays) → kernels. Knows no raster and no file."""

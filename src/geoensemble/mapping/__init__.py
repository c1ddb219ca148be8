"""The one place where a model meets a raster."""

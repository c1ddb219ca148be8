"""scikit-learn estimators, one family a file. Knows no raster."""

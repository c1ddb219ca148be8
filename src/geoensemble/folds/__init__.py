"""Groups, splitters and out-of-fold fitting."""

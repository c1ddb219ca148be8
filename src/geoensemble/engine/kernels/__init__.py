"""Compiled code. Importing any module here loads numba."""

"""Runs the units that are not cached, here or on Dask workers."""

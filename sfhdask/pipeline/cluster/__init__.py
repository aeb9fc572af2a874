"""Start or join a Dask cluster, or work on plain threads."""

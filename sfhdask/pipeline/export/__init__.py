"""Per-galaxy results joined to catalogue columns, as a file or a Dask dataframe."""

from sfhdask.pipeline.export.exporting import export, to_dataframe

__all__ = ["export", "to_dataframe"]

"""A seeded mock catalogue of any size, for demonstrations, tests and benchmarks."""

from sfhdask.sources.mock.catalog import mock_catalog, write_mock

__all__ = ["mock_catalog", "write_mock"]

"""The version of the package, which stores and exports record."""

__version__ = "0.2.0"

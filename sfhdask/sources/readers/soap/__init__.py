"""SOAP catalogues of SWIFT runs with HBT-HERONS subhalos, such as FLAMINGO and COLIBRE."""

from sfhdask.sources.readers.soap.reader import READER

__all__ = ["READER"]

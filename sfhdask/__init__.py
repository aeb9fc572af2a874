"""Star formation histories and galaxy property distributions for whole simulation boxes.

``__init__.pyi`` lists the public names. They load on first use, which keeps the import instant.
"""

import lazy_loader

from sfhdask.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Star formation histories and galaxy property distributions for whole simulation boxes.

``__init__.pyi`` lists the public names. They load on first use, which keeps the import instant.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

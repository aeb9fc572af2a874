"""Tables of any kind as a source of galaxies, for the readers and the Python constructors.

A ``Table`` (``text``, ``binary``) gives named columns. A ``Mapping`` turns them into catalogue
variables, with a ``Clock`` for the many ways of telling time. ``planning`` and ``long`` make an
ingest source of that, on the working files of ``spills``.
"""

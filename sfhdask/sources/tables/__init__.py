"""Tables of any kind as a source of galaxies, for the readers and the Python constructors.

A ``Table`` (``opening``, ``text``, ``binary``) gives named columns. A ``Mapping`` (``choosing``)
turns them into catalogue variables, with a ``Clock`` for the many ways of telling time.
``planning`` makes an ingest source of that, on the working files of ``spills``. Histories are
``wide`` or ``long``, and an ``Axis`` gives their steps.
"""

"""Mixtures of every galaxy, fitted jointly with the mass and properties of its host.

``fitting`` has the analysis behind ``CGPD.fit``. It counts all rows (``census``), files a bounded
draw of them (``training``), and fits each role at each redshift (``one_role``): its mixture
(``learning``, ``calibration``) and its number in a halo (``occupation``).
"""

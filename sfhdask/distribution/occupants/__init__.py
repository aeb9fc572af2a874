"""The galaxies of a halo of any mass at any redshift: the one form that every fit is put into.

Joint mixtures (``of_joint``) and mixtures in bins (``of_bins``) both become ``Occupants``, which
``snapshots`` interpolates in redshift. Mocks are drawn from them.
"""

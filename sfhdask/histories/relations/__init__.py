"""How fit parameters relate to each other and to galaxies and halos (Cohn 2018, section 4)."""

from sfhdask.histories.relations.analysis import fit_relations

__all__ = ["fit_relations"]

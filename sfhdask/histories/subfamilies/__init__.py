"""Families of galaxies with similar histories (Cohn 2018, section 5 and appendix C)."""

from sfhdask.histories.splits import pick_split
from sfhdask.histories.subfamilies.find import find_subfamilies
from sfhdask.histories.subfamilies.profiles import profile_families

__all__ = ["find_subfamilies", "pick_split", "profile_families"]

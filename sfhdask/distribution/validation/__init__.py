"""The model of every galaxy, tested on halos that it has not seen."""

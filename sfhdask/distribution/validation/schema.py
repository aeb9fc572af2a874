"""What the step ``validation`` stores."""

from sfhdask.compute.bins import bin_centres
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.variables import Schema, Variable

METHODS = "model", "nearest halo"

_EACH = "redshift", "method"


def _label(name: str, long_name: str) -> Variable:
    return Variable(name, "1", long_name, (name,), str, is_coordinate=True)


def _with_direct(name: str, units: str, long_name: str, *dims: str) -> tuple[Variable, Variable]:
    return (
        Variable(name, units, f"{long_name}, in the mock", (*_EACH, *dims)),
        Variable(f"{name}_direct", units, f"{long_name}, in the catalogue", ("redshift", *dims)),
    )


def _error(name: str, long_name: str, *dims: str) -> tuple[Variable, Variable]:
    return with_uncertainty(Variable(f"{name}_error", "1", long_name, (*_EACH, *dims)))


VALIDATION = Schema(
    Variable("redshift", "1", "redshift", ("redshift",), is_coordinate=True),
    _label("method", "how the held-out halos were given galaxies"),
    _label("property", "property"),
    _label("tracer", "the galaxies whose pairs are counted"),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 stellar mass"),
    bin_centres("separation", "Mpc", "comoving separation"),
    Variable("n_fitted", "1", "galaxies that the model was fitted to", ("redshift",), "int64"),
    Variable("n_held_out", "1", "galaxies that it was tested against", ("redshift",), "int64"),
    *with_uncertainty(Variable("auc", "1", "AUC of trees that tell mock from true", _EACH)),
    *_error("number", "galaxies in the mock over those in the catalogue, less 1"),
    *_error("total", "sum in the mock over that in the catalogue, less 1", "property"),
    *_with_direct("quenched_fraction", "1", "share with sSFR below 1 / (3 t_H)"),
    *_error("quenched_fraction", "quenched fraction of the mock less that of the catalogue"),
    *_with_direct("mass_counts", "1", "galaxies in the bin", "log_stellar_mass"),
    *_with_direct("quenched_counts", "1", "quenched galaxies in the bin", "log_stellar_mass"),
    *_with_direct("correlation", "1", "two-point correlation function", "tracer", "separation"),
    *_with_direct("pairs", "1", "pairs in the bin", "tracer", "separation"),
)

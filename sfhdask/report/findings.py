"""What an astronomer looks for first: the tables and figures with which a report opens."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from sfhdask import plot
from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.side_by_side import by_redshift
from sfhdask.plot.sources import nearest
from sfhdask.report.exhibit import Exhibit
from sfhdask.report.sections import Samples, owners_of
from sfhdask.report.tables import NumberTable, cell

HISTORIES, POPULATION = "Star formation histories", "The galaxy population"
LINES, VALIDATION = "Line intensities", "The model on held-out galaxies"

_ALL = "model_predictions"
_BESIDE = "Points are the catalogue, with any standard errors, and lines the model."

_HISTORY_NOTES = {
    "full": "A history counts the stars formed in all of a galaxy's progenitors.",
    "main": "A history counts only the stars formed in a galaxy's main progenitor.",
}
_REWEIGHTED = "The catalogue's halos are weighted to follow a given halo mass function."

_SFR_DENSITY = Exhibit(
    "sfr-density", _ALL, plot.sfr_density, "Cosmic SFR density",
    "Points are the catalogue's sum over all galaxies, with any standard errors. The line is the "
    "model of {total}, plus the catalogue's sum over any that it leaves out.",
)  # fmt: skip
_INTENSITIES = Exhibit(
    "intensities", _ALL, plot.line_intensities, "Line intensities",
    f"What an intensity map measures of each line, from {{total}}. {_BESIDE} The errors leave out "
    "that of the published relation which gives a galaxy its luminosity.",
    {"step": _ALL},
)  # fmt: skip


def _or_from_mixtures(exhibit: Exhibit) -> tuple[Exhibit, Exhibit]:
    options = {"step": "predictions"}
    return exhibit, replace(exhibit, step="predictions", options=options, is_fallback=True)


TOPICS = {
    HISTORIES: (
        Exhibit(
            "median-histories", "statistics", plot.median_histories,
            "Median star formation histories",
            "In bins of final log stellar mass, with N galaxies behind each curve. Bars are the "
            "median's standard error, and shading is the spread among galaxies.",
        ),
        Exhibit(
            "formation-times", "statistics", plot.formation_times, "Formation times",
            "The medians of t10, t50 and t90, with standard errors. Shading is the spread among "
            "all galaxies.",
        ),
        Exhibit(
            "quenched-histories", "statistics", plot.quiescent_shares,
            "Quenched fraction of centrals and satellites",
            "At the end of the histories, with standard errors.",
        ),
    ),
    POPULATION: (
        Exhibit(
            "stellar-mass-function", _ALL, plot.stellar_mass_function, "Stellar mass function",
            f"The stellar mass function of {{total}}, star-forming or not. {_BESIDE} Below is the "
            "model over the catalogue, where a bin has ten or more galaxies. A fall towards low "
            "masses shows where the catalogue is incomplete. Without a volume, it is normalised.",
        ),
        Exhibit(
            "quenched-fractions", _ALL, plot.quenched_fractions, "Quenched fraction by redshift",
            f"Of {{total}}, in bins of ten or more. {_BESIDE}",
        ),
        *_or_from_mixtures(_SFR_DENSITY),
    ),
    LINES: _or_from_mixtures(_INTENSITIES),
    VALIDATION: (
        Exhibit(
            "validation", "validation", plot.model_validation, "Held-out validation",
            "The model is fitted to some of the halos, and draws galaxies for others. “Nearest "
            "halo” copies the galaxies of the most similar fitted halo instead. Bars are standard "
            "errors, and quenched fractions are for bins of ten or more galaxies.",
        ),
    ),
}  # fmt: skip


def tables(topic: str, samples: Samples) -> list[NumberTable]:
    """One for each sample, from the first of the topic's steps that has the numbers."""
    steps, tabulate = _TABLES[topic]
    for step in steps:
        found = [
            replace(table, title=f"{table.title}, sample {sample}") if sample else table
            for sample, view in owners_of(step, samples).items()
            if (table := tabulate(view[step].to_dataset())).rows
        ]
        if found:
            return found
    return []


def _histories(statistics: xr.Dataset) -> NumberTable:
    each = [statistics.isel(population=i) for i in range(statistics.sizes["population"])]
    rows = {
        "Galaxies": [f"{int(own['n_measured']):,}" for own in each],
        "Median formation time, t50 [Gyr]": [cell(own, "median_t50") for own in each],
        "Quenched fraction": [cell(own, "quiescent_share", ".1%") for own in each],
    }
    history, end = statistics.attrs["history"], float(statistics["time"][-1])
    title = f"At a cosmic time of {end:.3g} Gyr: {statistics.attrs['selection']}"
    return NumberTable.of(title, statistics["population"].values, rows, _HISTORY_NOTES[history])


def _population(predictions: xr.Dataset) -> NumberTable:
    total, each = _at_redshifts(predictions)
    rows = {}
    for name, title in ("stellar_mass", "stellar mass density"), ("sfr", "cosmic SFR density"):
        if name in total["property"].values:
            unit = total["property_units"].sel(property=name).item()
            row = f"log₁₀ {title} [{unit.replace('Msun', 'M☉')}/Mpc³]"
            rows[row] = [
                _logarithm(own.sel(property=name), "whole_density") for own in each.values()
            ]
    quenched = (_direct(own, "overall_quenched_fraction") for own in each.values())
    rows[f"Quenched fraction of {total['population'].item()} that have stars"] = [
        cell(q, "x", ".1%") for q in quenched
    ]
    return NumberTable.of(
        "All galaxies, measured from the catalogue", each, rows, _weights(predictions)
    )


def _lines(predictions: xr.Dataset) -> NumberTable:
    total, each = _at_redshifts(predictions)
    rows = {
        labels.line(line): [_logarithm(own.sel(line=line), "intensity") for own in each.values()]
        for line in (total["line"].values if "intensity" in total else ())
    }
    title = f"log₁₀ mean intensity [Jy/sr] of {total['population'].item()} in the catalogue"
    references = zip(rows, total["line_reference"].values if rows else (), strict=True)
    notes = [f"{line} follows {reference}." for line, reference in references]
    notes += [*predictions.attrs.get("caveats", ()), _weights(predictions)]
    return NumberTable.of(title, each, rows, " ".join(notes))


def _weights(predictions: xr.Dataset) -> str:
    return "" if predictions.attrs["mass_function"] == "catalog" else _REWEIGHTED


def _validation(validation: xr.Dataset) -> NumberTable:
    snapshot = nearest(validation, "redshift", 0)
    each = [snapshot.isel(method=index) for index in range(snapshot.sizes["method"])]
    rows = {"AUC": [cell(own, "auc") for own in each]}
    if validation.sizes["redshift"] > 1:
        worst = validation["auc"].fillna(0).values.argmax(axis=0)
        rows["Highest AUC of any tested redshift"] = [
            cell(validation.isel(redshift=z, method=index), "auc") for index, z in enumerate(worst)
        ]
    rows["Error in the number of galaxies"] = [cell(own, "number_error", "+.1%") for own in each]
    for name, words in ("stellar_mass", "stellar mass"), ("sfr", "SFR"):
        if name in snapshot["property"].values:
            totals = [cell(own.sel(property=name), "total_error", "+.1%") for own in each]
            rows[f"Error in the total {words}"] = totals
    quenched = [cell(own, "quenched_fraction_error", "+.1%") for own in each]
    rows["Error in the quenched fraction"] = quenched
    count, z = int(snapshot["n_held_out"]), labels.redshift(snapshot["redshift"])
    note = (
        "An error is the drawn total over the true one, less 1. For the quenched fraction it is "
        "the drawn less the true."
    )
    return NumberTable.of(
        f"{count:,} held-out galaxies at {z}", snapshot["method"].values, rows, note
    )


def _at_redshifts(predictions: xr.Dataset) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """The whole population, and it at each of the redshifts that the figures show."""
    total = predictions.isel(population=-1)
    return total, {style["label"]: total.isel(redshift=z) for z, style in by_redshift(total, None)}


def _direct(result: xr.Dataset, name: str) -> xr.Dataset:
    """The catalogue's own value and its error, as ``x``."""
    names = {"x": f"{name}_direct", "x_uncertainty": f"{name}_uncertainty"}
    return xr.Dataset({new: result.variables[old] for new, old in names.items() if old in result})


def _logarithm(result: xr.Dataset, name: str) -> str:
    found = _direct(result, name)
    if "x_uncertainty" in found:
        found["x_uncertainty"] = found["x_uncertainty"] / (found["x"] * np.log(10))
    return cell(found.assign(x=log10(found["x"])), "x") if found else ""


_TABLES: dict[str, tuple[tuple[str, ...], Callable[[xr.Dataset], NumberTable]]] = {
    HISTORIES: (("statistics",), _histories),
    POPULATION: ((_ALL, "predictions"), _population),
    LINES: ((_ALL, "predictions"), _lines),
    VALIDATION: (("validation",), _validation),
}

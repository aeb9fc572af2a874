"""Predict fit parameters from halos and final properties (Cohn 2018, section 4.3, appendix B)."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal

import dask
import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat, PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import HISTORIES, Galaxies, History, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.bins import trim
from sfhdask.compute.jackknife import plus_minus
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.joining import both_fits, lacking
from sfhdask.histories.learning.features import (
    COEFFICIENTS,
    INPUT_SETS,
    LOGNORMAL_TARGETS,
    TARGETS,
    Features,
    InputSet,
    are_finite,
    as_given,
    as_learned,
    check_input_set,
)
from sfhdask.histories.learning.prediction import (
    forest_arrays,
    predict_galaxies,
    predictions,
    rebuild_fits,
)
from sfhdask.histories.learning.schema import LEARNING
from sfhdask.histories.learning.scores import score, stellar_masses
from sfhdask.histories.learning.training import Grown, Training, TrainingSets, grow, split_galaxies
from sfhdask.histories.pca import fit_pca
from sfhdask.histories.quality import fit_quality
from sfhdask.options import Labels, Option, checked_by

_FEWEST_TRAINED, _FEWEST_SCORED = 50, 30


def _check_input_sets(names: Sequence[str]) -> None:
    for name in names:
        check_input_set(name)


@in_passes
def learn(
    histories: Galaxies,
    lognormal: Galaxies | None = None,
    pca: Galaxies | None = None,
    *,
    history: History | None = None,
    sample: SampleLike = None,
    score_sample: SampleLike = None,
    inputs: Option[
        Annotated[Labels, Field(min_length=1), checked_by(_check_input_sets)] | None
    ] = None,
    predict_from: Option[InputSet | None] = None,
    predict_all: Option[bool] = False,
    training_share: Option[Annotated[float, Field(gt=0, lt=1)]] = 0.1,
    max_training: Option[PositiveInt] = 10_000,
    max_D: Option[PositiveFloat] = 0.06,
    max_scored: Option[PositiveInt] = 10_000,
    method: Option[Literal["extra_trees", "random_forest"]] = "extra_trees",
    n_trees: Option[PositiveInt] = 50,
    min_leaf: Option[PositiveInt] = 5,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """Train a forest for each set of inputs and each target, and score it on held-out galaxies.

    Parameters
    ----------
    histories, lognormal, pca, history
        The fits are made if left out, and ``history`` defaults to theirs.
    sample, score_sample
        The galaxies to train on and, if they are others, those to score.
    inputs
        Some of the seven sets. The default is all that the histories allow.
    predict_from, predict_all
        The set whose forests are kept for ``predict_galaxies``, by default the last; and whether to
        add its predictions for every galaxy.
    training_share, max_training, max_D
        Training draws this share of the sample, up to this many, and keeps the fits with a lower D
        and a meaningful peak. The defaults are the paper's.
    max_scored
        Scores use up to this many galaxies outside that draw.
    method, n_trees, min_leaf
        The kind of forest, its size, and the fewest galaxies in a leaf.

    Returns
    -------
    Scores, the kept forests, and ``fit_quality`` of the histories that those rebuild.

    Examples
    --------
    >>> learned = sfhdask.learn(histories, inputs=["halo_mass"], n_trees=5)
    >>> learned["correlation"].dims
    ('inputs', 'target')
    """
    histories = as_dataset(histories, "histories")
    training = Training(training_share, max_training, max_D, max_scored, method, n_trees, min_leaf)
    grid = TimeGrid.of(histories)
    sample = yield from Sample.of(histories, sample)
    scored = None if score_sample is None else (yield from Sample.of(histories, score_sample))
    inputs, predict_from = _input_sets(histories, inputs, predict_from)
    fits, history = yield from both_fits(histories, lognormal, pca, history, sample)
    blocks = yield from Blocks.of(scored or sample)
    columns = _columns(histories, history, fits, inputs) | blocks.columns(sample.galaxies)
    split = yield from split_galaxies(columns, sample, scored, training, seed)
    _check_enough(split, len(split.drawn.rows))

    halo_basis = (yield from _halo_basis(split.drawn, grid)) if "halo_pca" in inputs else {}
    features = {
        name: Features(name, halo_basis.get("halo_mean"), halo_basis.get("halo_components"))
        for name in inputs
    }
    seen = _fit_to_learn_from(split.drawn, features, training.max_D)
    _check_enough(split, len(seen.rows))
    tasks = {}
    for name, table in features.items():
        tables = dask.delayed((table(seen), table(split.held_out)), traverse=False)
        tasks[name] = {
            target: dask.delayed(grow)(
                tables, values, seen.weights, training, seed, name == predict_from
            )
            for target, values in _truths(seen).items()
        }
    grown = yield tasks

    volume = (yield from (scored or sample).extent()).volume
    numbers = blocks.numbers(split.held_out)
    values = _describe(grown, predict_from, split, numbers, volume)
    values["n_training"] = len(seen.rows)
    values["training_range"] = features[predict_from].span(seen)
    leading = fits["pca"].isel(component=slice(len(COEFFICIENTS)))
    values |= {name: leading[name] for name in ("mean_history", "components")}
    lacks = sorted({v for names in INPUT_SETS.values() for v in names if v not in histories})
    attrs = {
        "history": history,
        "predict_from": predict_from,
        "seed": seed,
        "lacks": lacks,
        "halos_over": "peak",
    }
    learned = LEARNING.dataset(values | halo_basis | grid.coords, attrs | asdict(training))
    quality = yield from _rebuilt_quality(split.held_out, numbers, grown[predict_from], learned)
    learned = trim(learned, LEARNING, "log_mass", "log_halo_mass")
    learned = learned.merge(quality, combine_attrs="no_conflicts")
    return learned.merge(_every_prediction(histories, learned)) if predict_all else learned


def _every_prediction(histories: xr.Dataset, learned: xr.Dataset) -> xr.Dataset:
    predicted = predict_galaxies(histories, learned)
    names = *learned["target"].values, "status"
    columns = {f"predicted_{name}": predicted[name] for name in names}
    return LEARNING.dataset(columns | {"galaxy_id": predicted.get("galaxy_id")})


def _input_sets(
    histories: xr.Dataset, inputs: Sequence[str] | None, predict_from: str | None
) -> tuple[list[str], str]:
    possible = [name for name, needs in INPUT_SETS.items() if all(v in histories for v in needs)]
    names = list(inputs or possible or INPUT_SETS)
    predict_from = predict_from or names[-1]
    names = list(dict.fromkeys([*names, predict_from]))
    for name in names:
        require(histories, INPUT_SETS[name], f"Learning from {name}")
    return names, predict_from


def _columns(
    histories: xr.Dataset, history: History, fits: Mapping[str, xr.Dataset], inputs: list[str]
) -> dict[str, xr.DataArray]:
    parameters = *LOGNORMAL_TARGETS, "formed_mass", "D", "is_usable"
    require(fits["lognormal"], parameters, "Learning")
    columns = {name: fits["lognormal"][name] for name in parameters}
    require(fits["pca"], ["mean_history", "components", "coefficients"], "Learning")
    columns["coefficients"] = fits["pca"]["coefficients"]
    names = ["stellar_mass", "halo_mass", *(v for name in inputs for v in INPUT_SETS[name])]
    columns |= {name: histories[name] for name in names if name in histories}
    return columns | {f"sfr_{history}": rates(histories, history)}


def _check_enough(split: TrainingSets, n_training: int) -> None:
    if n_training < _FEWEST_TRAINED or len(split.held_out.rows) < _FEWEST_SCORED:
        raise TooFewGalaxiesError(
            f"Learning needs {_FEWEST_TRAINED} galaxies to train on and {_FEWEST_SCORED} to score. "
            f"A sample of {split.n_sample} left {n_training} and {len(split.held_out.rows)}. Widen "
            "the sample, or change training_share or max_D."
        )


def _halo_basis(drawn: Chunk, grid: TimeGrid) -> Passes[dict[str, np.ndarray]]:
    """From the training draw alone, so that held-out galaxies shape nothing."""
    halos = HISTORIES.dataset(
        grid.coords | {"halo_mass_history": drawn["halo_mass_history"], "weight": drawn.weights}
    )
    pca = yield from fit_pca.passes(halos, quantity="halo_mass", n_components=len(COEFFICIENTS))
    return {"halo_mean": pca["mean_history"].values, "halo_components": pca["components"].values}


def _truths(galaxies: Chunk) -> dict[str, np.ndarray]:
    """Each target as it is learned, NaN where it has no meaning."""
    given = galaxies | dict(zip(COEFFICIENTS, galaxies["coefficients"].T, strict=False))
    truths = {name: as_learned(name, given[name]) for name in TARGETS if name in given}
    for name in LOGNORMAL_TARGETS:
        truths[name][~galaxies["is_usable"]] = np.nan
    return truths


def _fit_to_learn_from(drawn: Chunk, features: Mapping[str, Features], max_D: float) -> Chunk:
    """The well-fitted galaxies that have every input and target, so that forests compare fairly."""
    tables = [table(drawn) for table in features.values()]
    is_complete = are_finite(np.column_stack([*tables, *_truths(drawn).values()]))
    return drawn.select(is_complete & (drawn["D"] < max_D))


def _describe(
    grown: Mapping[str, Mapping[str, Grown]],
    predict_from: str,
    split: TrainingSets,
    blocks: np.ndarray,
    volume: float | None,
) -> dict[str, Any]:
    truths, weights = _truths(split.held_out), split.held_out.weights
    found = {name: {t: g.predicted for t, g in forests.items()} for name, forests in grown.items()}
    values = score(truths, found, weights, blocks)
    values |= forest_arrays([one.forest for one in grown[predict_from].values() if one.forest])
    values |= {"n_sample": split.n_sample, "training_rows": np.sort(split.drawn.rows)}
    if "halo_history" in grown:
        values["importance"] = [one.importance for one in grown["halo_history"].values()]
    if "stellar_mass" in truths:
        held_out = len(split.held_out.rows) if weights is None else weights.sum()
        density = volume and split.scored_weight / held_out / volume
        masses = truths["stellar_mass"], found[predict_from]["stellar_mass"]
        values |= stellar_masses(*masses, split.held_out.get("halo_mass"), weights, density)
    return values


def _rebuilt_quality(
    held_out: Chunk, blocks: np.ndarray, grown: Mapping[str, Grown], learned: xr.Dataset
) -> Passes[xr.Dataset]:
    names = f"sfr_{learned.attrs['history']}", "stellar_mass"
    columns = {name: held_out.get(name) for name in names} | {"weight": held_out.weights}
    columns["host_id"] = blocks  # so that each block is resampled whole
    truth = HISTORIES.dataset(TimeGrid.of(learned).coords | columns)
    predicted = predictions({t: as_given(t, one.predicted) for t, one in grown.items()}, learned)
    fits = rebuild_fits(predicted)
    return (yield from fit_quality.passes(truth, fits["lognormal"], fits["pca"]))


def summarise(learned: xr.Dataset) -> str:
    inputs = learned.attrs["predict_from"]
    scores = learned[["correlation", "correlation_uncertainty"]].sel(inputs=inputs, drop=True)
    shown = scores.to_dataframe().filter(["t_peak", "a0", "stellar_mass"], axis=0).itertuples()
    listed = ", ".join(f"{name} {plus_minus(r, error)}" for name, r, error in shown)
    return (
        f"trained on {int(learned['n_training']):,} galaxies; from {inputs}, correlations on "
        f"{int(learned['n_scored'].max()):,} others are {listed}{lacking(learned)}"
    )

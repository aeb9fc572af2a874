"""Every command and public function, each from the start of a new process to its exit.

    python -m benchmarks.interface [WORD ...] [--full]

Words pick the rows that contain them. ``--full``, which takes half an hour, adds a large input and
a first use, which starts with no compiled kernels.
"""

import argparse
import inspect
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sfhdask
from benchmarks.ingest import lgalaxies_trees
from benchmarks.timing import best_time, print_table
from benchmarks.whole_box import READ_RATES

SMALL, LARGE = 30_000, 2_260_000

COMMANDS = {
    "--help": "--help",
    "demo": "demo --galaxies {size} --out new",
    "mock": "mock new/mock.zarr --galaxies {size}",
    "ingest lgalaxies": "ingest lgalaxies trees --out new/c.zarr --simulation MRscPlanck1",
    "ingest table": "ingest table table.parquet --out new/c.zarr",
    "info": "info mock.zarr",
    "info --verify": "info mock.zarr --verify",
    "run": "run mock.zarr --out new",
    "run --steps lognormal,pca": "run mock.zarr --out new --steps lognormal,pca",
    "run --dry-run": "run mock.zarr --out new --dry-run",
    "report": "report run",
    "compare": "compare run mock.zarr --out new",
    "export": "export run --out new.parquet --overwrite",
    "populate": "populate run mock.zarr --out new/drawn.zarr --extrapolate",
}
BEHIND_COMMANDS = {"compare", "export", "ingest", "populate", "run", "write_mock"}

INPUTS = {
    "catalog": "catalog = s.open_catalog('mock.zarr')",
    "results": "results = s.open_results('run')",
    "fits": "fits = results['lognormal'], results['pca']",
    "model": "model = s.CGPD(results['model'])",
}
# A lazy answer is computed by summing one of its variables.
FUNCTIONS = {
    "open_catalog, open_results, open_comparison, info, dry_run, skip_if_unsupported": (
        "s.info(catalog); s.info(results); s.open_comparison('compared'); s.dry_run('mock.zarr')\n"
        "with s.skip_if_unsupported(): pass"
    ),
    "start_cluster": "s.start_cluster().close()",
    "mock_catalog": "s.mock_catalog({size})['histories'].sfr_full.sum().compute()",
    "from_arrays": "s.from_arrays(catalog['histories'].to_dataset()[['sfr_full']], out='new')",
    "from_dataframe": "import pandas; s.from_dataframe(pandas.read_parquet('table.parquet'))",
    "from_particles": (
        "import numpy; u = numpy.random.default_rng(0).random((3, 10 * {size})); "
        "s.from_particles(galaxy_id=(u[0] * {size}).astype(int), birth_time=13 * u[1], "
        "birth_mass=1e6 * (1 + u[2]), edges=numpy.linspace(0, 13, 49), out='new')"
    ),
    "add_column": (
        "s.add_column('copy.zarr', 'twice', 2 * catalog['histories'].sfr, group='histories', "
        "units='Msun/yr', overwrite=True)"
    ),
    "add_halo_properties": (
        "s.add_halo_properties(catalog, ['environment']).environment.sum().compute()"
    ),
    "select_sample": "s.select_sample(catalog, recipe='stellar_mass').sum().compute()",
    "regrid": "s.regrid(catalog, [2, 4, 6, 8, 10, 13]).sfr_full.sum().compute()",
    "fit_lognormal": "s.fit_lognormal(catalog).d2.sum().compute()",
    "fit_model, best_model": (
        "s.best_model([fits[0].to_dataset(), s.fit_model(catalog, 'double_power_law')]).compute()"
    ),
    "lognormal_ranges": "s.lognormal_ranges(catalog, fits[0]).t_peak_low.sum().compute()",
    "example_fits, galaxy_fits, select_galaxies": (
        "s.example_fits(catalog); s.galaxy_fits(catalog, 5); s.select_galaxies(catalog, [5, 7])"
    ),
    "measure_histories": "s.measure_histories(catalog).t50.sum().compute()",
    "history_statistics": "s.history_statistics(catalog, results['measures'])",
    "binned_statistics": (
        "s.binned_statistics(catalog, ['sfr'], {'stellar_mass': [1e8, 1e9, 1e10, 1e11]})"
    ),
    "partial_correlations, halo_formation_time": (
        "s.partial_correlations(catalog, 'sfr', 'halo_formation_time')"
    ),
    "sfr_power_spectrum": "s.sfr_power_spectrum(catalog)",
    "to_bagpipes, to_dsps, to_prospector": (
        "[to(catalog).sum().compute() for to in (s.to_bagpipes, s.to_dsps, s.to_prospector)]"
    ),
    "fit_pca": "s.fit_pca(catalog).coefficients.sum().compute()",
    "fit_binned_pca": "s.fit_binned_pca(catalog, by='halo_mass')",
    "project_pca, reconstruct_pca": (
        "s.reconstruct_pca(s.project_pca(catalog, fits[1])).sum().compute()"
    ),
    "quenching_time": "s.quenching_time(catalog).compute()",
    "fit_quality": "s.fit_quality(catalog, *fits)",
    "full_vs_main": "s.full_vs_main(catalog, full=fits[0])",
    "fit_relations": "s.fit_relations(catalog, *fits)",
    "find_subfamilies, pick_split": "s.pick_split(s.find_subfamilies(catalog, *fits), 'a0', 3)",
    "profile_families": "s.profile_families(catalog, results['subfamilies'])",
    "learn": "s.learn(catalog, *fits)",
    "predict_galaxies, rebuild_fits": (
        "s.rebuild_fits(s.predict_galaxies(catalog, results['learning']))['lognormal'].compute()"
    ),
    "fit_mixtures": "s.fit_mixtures(catalog)",
    "CGPD.fit": "s.CGPD.fit(catalog)",
    "validate_model": "s.validate_model(catalog)",
    "intensity_cube, cube_power_spectrum": (
        "s.cube_power_spectrum(s.intensity_cube(catalog, 'CII', redshift=0, cells=64))"
    ),
    "predict": "s.predict(model, catalog)",
    "CGPD.populate": "model.populate(catalog, extrapolate=True).sfr.sum().compute()",
    "to_dataframe": "s.to_dataframe('run').t_peak.mean().compute()",
    "plot.corner": "s.plot.corner(results)[0].figure.savefig('new.png')",
}


def script(code):
    """The code, after those inputs that it names."""
    for name, definition in reversed(INPUTS.items()):
        if any(f"{name}{after}" in code.replace(f"_{name}", "") for after in ",.[)"):
            code = f"{definition}; {code}"
    return f"import sfhdask as s; {code}"


def prepare(folder, size):
    (folder / "trees").mkdir(parents=True)
    lgalaxies_trees(folder / "trees", size + 100_000)  # it rounds down to whole forests
    sfhdask.run(sfhdask.write_mock(folder / "mock.zarr", galaxies=size), out=folder / "run")
    sfhdask.export(folder / "mock.zarr", folder / "table.parquet", group="population")
    sfhdask.write_mock(folder / "copy.zarr", galaxies=size, only="histories")
    sfhdask.compare(folder / "run", folder / "copy.zarr", out=folder / "compared")


def seconds(arguments, folder, size, **environment):
    command = [sys.executable, *(word.replace("{size}", str(size)) for word in arguments)]
    options = {"cwd": folder / str(size), "env": os.environ | environment, "check": True}
    shutil.rmtree(options["cwd"] / "new", ignore_errors=True)
    return best_time(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, **options), 1)[0]


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args(arguments)
    functions = {name for name in sfhdask.__all__ if inspect.isfunction(getattr(sfhdask, name))}
    missing = functions - BEHIND_COMMANDS - set(", ".join(FUNCTIONS).split(", "))
    assert not missing, missing
    cases = {f"`sfhdask {n}`": ["-m", "sfhdask", *shlex.split(c)] for n, c in COMMANDS.items()}
    cases |= {f"`{n.replace(', ', '`, `')}`": ["-c", script(c)] for n, c in FUNCTIONS.items()}
    cases = {name: case for name, case in cases.items() if any(w in name for w in options.words)}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        prepare(folder / str(SMALL), SMALL)
        if options.full:
            prepare(folder / str(LARGE), LARGE)
            print_in_full(cases, folder)
        else:
            rows = [[name, f"{seconds(case, folder, SMALL):.1f}"] for name, case in cases.items()]
            print_table(["Seconds for mock galaxies", f"{SMALL:,}"], rows)


def print_in_full(cases, folder):
    floor, rows = min(seconds(["-c", READ_RATES, "mock.zarr"], folder, LARGE) for _ in range(2)), []
    for name, arguments in cases.items():
        cache = {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
        times = [seconds(arguments, folder, n, **cache) for n in (SMALL, SMALL, LARGE)]
        rows.append([name, *(f"{t:.1f}" for t in times), f"{times[-1] / floor:.1f}x"])
    header = [f"{SMALL:,}, first use", f"{SMALL:,}", f"{LARGE:,}", f"Over reading ({floor:.1f} s)"]
    print_table(["Seconds for mock galaxies", *header], rows)


if __name__ == "__main__":
    main(sys.argv[1:])

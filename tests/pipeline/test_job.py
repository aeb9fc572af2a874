import shutil
from pathlib import Path

import pytest

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.pipeline.cluster.batch import job_script
from sfhdask.pipeline.dry_run import describe
from sfhdask.pipeline.job import load_job
from sfhdask.pipeline.plan import Plan

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (tmp_path / "job.toml").write_text(f'catalog = "mock.zarr"\n{text}', encoding)
        return load_job(tmp_path / "job.toml", **options)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz = []", "Unknown key stepz. Did you mean 'steps'"),
        ('steps = ["lognorml"]', "Did you mean 'lognormal'"),
        ("steps = []", "None is named"),
        ('history = "both"', "'full' or 'main'"),
        ("min_stellar_mass = nan", "finite"),
        ("min_stellar_mass = 9.5", "looks like a logarithm"),
        ('[samples.a]\nwere = "sfr > 0"', "samples.a.were. Did you mean 'where'"),
        ('[samples.a]\nwhere = "sfr >"', "samples.a"),
        ('[samples."../a"]', "cannot name a folder"),
        ("[options.pac]", "Did you mean 'pca'"),
        ("[options.pca]\ncomponents = 2", "options.pca.components. Did you mean 'n_components'"),
        ("[options.pca]\nn_components = 0", "options.pca.n_components is 0"),
        ('[cluster]\nkind = "slurm"\nwall_time = 1', "Did you mean 'walltime'"),
        ("[cluster]\njobs = 4", "jobs is for a cluster of kind slurm"),
        ('[cluster]\nkind = "slurm"\nqueue = "a\\nb"', "cannot go into a batch script"),
        ('[cluster]\nkind = "pbs"\naccount = "$(a)"', "cannot go into a batch script"),
        ('[cluster]\nkind = "pbs"\njobs = 2\nmin_jobs = 3', "min_jobs is above"),
        ('[ingest]\nformat = "sage"\ninputs = "a"\nsimulaton = "b"', "Did you mean 'simulation'"),
        ("history = main", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, message):
    with pytest.raises(SfhdaskError, match=rf"(?s)job\.toml.*{message}"):
        load(text)


def test_paths_start_from_the_file_and_options_from_here(load, tmp_path):
    job = load('out = "a"\r\nsteps = "PCA, lognormal"', encoding="utf-8-sig")
    assert (job.catalog, job.out) == (str(tmp_path / "mock.zarr"), str(tmp_path / "a"))
    assert job.steps == ("pca", "lognormal")
    assert load('out = "a"', out="b").out == str(Path.cwd() / "b")
    assert load('out = "s3://bucket/a/results.zarr/"').out == "s3://bucket/a"


def test_workers_and_a_cluster_file_replace_the_jobs_cluster(load):
    slurm = '[cluster]\nkind = "slurm"\njobs = 3'
    assert load(slurm, workers=2).cluster.kind == "local"
    assert load(slurm, cluster=JOBS / "clusters/pbs.toml").cluster.kind == "pbs"


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH -A ACCOUNT", "#SBATCH --cpus-per-task=4", "#SBATCH -t 01:00:00"]),
        ("pbs", ["#PBS -A ACCOUNT", "#PBS -l walltime=01:00:00"]),
        ("sge", ["#$ -P ACCOUNT", "#$ -l h_rt=01:00:00", "#$ -pe smp 4", "#$ -S /bin/bash"]),
        ("lsf", ['#BSUB -P "ACCOUNT"', "#BSUB -n 4", "#BSUB -W 01:00"]),
    ],
)
def test_generated_batch_scripts(load, kind, lines):
    script = job_script(load("", cluster=JOBS / f"clusters/{kind}.toml").cluster)
    assert {*lines, "export OMP_NUM_THREADS=1"} <= set(script.splitlines())
    assert "--nthreads 1" in script and "--nworkers 4" in script and "--protocol tls" in script


def test_a_dry_run_gives_the_needs_and_writes_nothing(load, catalog, tmp_path):
    text = describe(load('out = "out"\nsteps = ["lognormal"]'))
    assert "600 rows" in text and "Disk:" in text and "Memory:" in text
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("job", sorted(JOBS.glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_jobs_are_valid(job, mock_store):
    load_job(job)
    plan = Plan(load_job(job, catalog=mock_store))
    if job.stem == "cohn2018":
        steps = [task.step.name for task in plan.tasks]
        assert (steps.count("pca"), steps.count("lognormal")) == (7, 2)


def test_a_job_ingests_its_own_inputs_once(toys, real_data, tmp_path):
    shutil.copytree(real_data / "lgalaxies2015-trees", tmp_path / "trees")
    job = tmp_path / "job.toml"
    text = 'catalog = "a.zarr"\nout = "out"\n[ingest]\nformat = "lgalaxies"\ninputs = "trees"\n'
    job.write_text(text + 'simulation = "MRscPlanck1"\nsnapshots = "11:58"\nonly = "histories"')
    assert "to be ingested first" in describe(load_job(job))
    assert sfhdask.run(job, steps="total")["total"].sizes["galaxy"] == 1448
    written = (tmp_path / "a.zarr/zarr.json").stat().st_mtime_ns
    sfhdask.run(job, overwrite=True)
    assert (tmp_path / "a.zarr/zarr.json").stat().st_mtime_ns == written
    job.write_text(job.read_text().replace("11:58", "11:50"))
    with pytest.raises(SfhdaskError, match="snapshots = '11:58', not '11:50'"):
        sfhdask.run(job)

from types import SimpleNamespace

import pytest

import sfhdask


def with_fits(catalog, history="full"):
    """Histories in memory, the mask above 1e9 Msun, and both fits."""
    histories = catalog["histories"].to_dataset().compute()
    sample = histories["stellar_mass"] > 1e9
    return SimpleNamespace(
        histories=histories,
        sample=sample,
        lognormal=sfhdask.fit_lognormal(histories, history=history),
        pca=sfhdask.fit_pca(histories, history=history, sample=sample),
        history=history,
    )


@pytest.fixture(scope="session")
def mock(mock_store):
    return with_fits(sfhdask.open_catalog(mock_store))


@pytest.fixture(scope="session", params=["full", "main"])
def real(real_trees, request):
    return with_fits(sfhdask.open_catalog(real_trees), request.param)

"""A step of ``sfhdask run``: a row that points at an analysis, and says what it needs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import xarray as xr
from pydantic import AfterValidator, ValidationInfo

from sfhdask.catalog.schema import Group
from sfhdask.compute.passes import Passes
from sfhdask.errors import check_known
from sfhdask.options import Options, declared_options, options_model
from sfhdask.variables import Schema

Summary = Callable[[xr.Dataset], Passes[str] | str]


@dataclass(frozen=True)
class Step:
    """An analysis whose result is stored as the group of the same name.

    ``function`` gets the catalogue group's rows and its own ``Option`` parameters. If it has such
    parameters, it also gets the run's ``history``, ``sample``, ``seed`` and ``scratch`` folder,
    and the results of earlier steps under their names. Per-galaxy variables of its result may be
    lazy. If it raises ``NotApplicableError``, the step is skipped with that reason.
    """

    name: str
    function: Callable[..., Any]
    schema: Schema
    summary: Summary
    """A line or two for the end of the run, from the stored result."""
    group: Group = "histories"
    needs: tuple[str, ...] = ()
    """Steps that it cannot do without, and which asking for it therefore brings in."""
    uses: tuple[str, ...] = ()
    """Steps whose results it is given when the job has them."""
    brings: tuple[str, ...] = ()
    """Later steps that asking for this one implies."""
    passed_as: Mapping[str, str] = field(default_factory=dict)
    """The parameter that takes an earlier step's result, if that is not the step's name."""
    both_histories: bool = False
    """The step that it needs is passed as ``full`` and ``main``, as far as the job has both."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that are no options of this step."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Options whose default differs from the function's."""
    borrows: str | None = None
    """A step whose options it is given too."""
    named_samples: Mapping[str, str] = field(default_factory=dict)
    """Options that name another sample of the job, each with the parameter that takes it."""
    wraps: Callable[..., Any] | None = None
    """The analysis to which ``function`` hands its further arguments."""
    is_floored: bool = True
    """Its sample of histories has the default floor in stellar mass."""
    by_default: bool = True
    bytes_per_galaxy: int = 0
    """Of stored results before compression, for the plan."""

    @functools.cached_property
    def parameters(self) -> set[str]:
        functions = filter(None, [self.function, self.wraps])
        return {name for function in functions for name in inspect.signature(function).parameters}

    @property
    def takes_sample(self) -> bool:
        return "sample" in self.parameters

    @functools.cached_property
    def options(self) -> type[Options]:
        """The model of its table in a job file."""
        declared = declared_options(self.wraps or self.function)
        fields = {
            name: (kind, self.defaults.get(name, default))
            for name, (kind, default) in declared.items()
            if name not in self.fixed
        }
        return options_model(
            self.name, fields | dict.fromkeys(self.named_samples, (_SampleName | None, None))
        )


def _is_a_sample(name: str, info: ValidationInfo) -> str:
    check_known([name], (info.context or {}).get("samples", [name]), "This job has no sample")
    return name


_SampleName = Annotated[str, AfterValidator(_is_a_sample)]

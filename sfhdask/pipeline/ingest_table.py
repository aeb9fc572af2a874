"""The [ingest] table of a job file, which makes the job's catalogue from native files."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

from sfhdask.store.output import OutputExistsError


class IngestTable(BaseModel):
    """Its further keys are the format's options. Readers load only for a job that has one."""

    model_config = ConfigDict(extra="allow", frozen=True)

    format: str
    inputs: tuple[str, ...]

    @model_validator(mode="before")
    @classmethod
    def _from_the_jobs_folder(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        folder = Path(info.context["folder"] if info.context else ".")
        table = dict(table)
        for key, value in table.items():
            if key == "inputs" and isinstance(value, str | Path | list | tuple):
                names = [value] if isinstance(value, str | Path) else value
                table[key] = [str(folder / Path(str(name)).expanduser()) for name in names]
            elif isinstance(value, str) and "." in value and (folder / value).is_file():
                table[key] = str(folder / value)
        return table

    @model_validator(mode="after")
    def _check(self) -> IngestTable:
        from sfhdask.sources.ingest.source import reader_of

        reader_of(self.format).options.checked(self.model_extra or {})
        return self

    def files(self) -> list[Path]:
        from sfhdask.sources.ingest.files import find_files
        from sfhdask.sources.ingest.source import reader_of

        return find_files(self.inputs, reader_of(self.format).pattern)

    def write(self, catalog: str, *, overwrite: bool) -> None:
        """Make or finish the catalogue. ``overwrite`` replaces it only if it is out of date."""
        from sfhdask.sources.ingest import ingest

        options = self.model_extra or {}
        try:
            ingest(self.format, self.inputs, out=catalog, **options)
        except OutputExistsError as existing:
            if existing.change and not overwrite:
                raise
            if existing.change:
                ingest(self.format, self.inputs, out=catalog, overwrite=True, **options)

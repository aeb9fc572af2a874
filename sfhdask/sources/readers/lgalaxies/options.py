"""The options of the ``lgalaxies`` format."""

from pydantic import Field

from sfhdask.sources.ingest.options import File, IngestOptions


class LGalaxiesOptions(IngestOptions):
    layout: File | None = Field(
        None,
        description="The build's L-Galaxies.h or L-Galaxies_FileFormat.csv. By default the one "
        "beside the files, or else the public code's layout.",
    )
    disrupted: bool = Field(
        False, description="Count disrupted satellites in full histories from trees."
    )
    sfh_bins: File | None = Field(
        None, description="The run's SFH_Bins file, if it is not beside the snapshot files."
    )
    recycle_fraction: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The share of formed mass missing from SFH bins. By default 0.43, or 0 for a "
        "build with detailed mass return.",
    )

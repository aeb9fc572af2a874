"""The record layouts of the public L-Galaxies releases, as built by default."""

from pathlib import Path

from sfhdask.sources.readers.record_layouts import Layout, read_layouts

LAYOUT_FILES = ("L-Galaxies.h", "L-Galaxies_FileFormat.csv")

_TREE = [
    (
        "long long",
        """GalID HaloID FirstProgGal NextProgGal LastProgGal FOFCentralGal FileTreeNr DescendantGal
        MainLeafId TreeRootId SubID MMSubID""",
    ),
    ("int", "PeanoKey"),
    ("float", "Redshift"),
    ("int", "Type"),
]
_SNAPSHOT = [("int", "Type HaloIndex")]
_PLACE = [
    ("int", "SnapNum"),
    ("float", "LookBackTimeToSnap CentralMvir CentralRvir DistanceToCentralGal[3] Pos[3] Vel[3]"),
    ("int", "Len"),
    ("float", "Mvir Rvir Vvir Vmax"),
]
_INFALL = [
    ("float", "InfallVmax InfallVmaxPeak"),
    ("int", "InfallSnap"),
    ("float", "InfallHotGas HotRadius OriMergTime MergTime"),
]
_2015 = [
    *_PLACE,
    ("float", "GasSpin[3] StellarSpin[3]"),
    *_INFALL,
    (
        "float",
        """ColdGas StellarMass BulgeMass DiskMass HotGas EjectedMass BlackHoleMass ICM MetalsColdGas
        MetalsStellarMass MetalsBulgeMass MetalsDiskMass MetalsHotGas MetalsEjectedMass MetalsICM
        PrimordialAccretionRate CoolingRadius CoolingRate CoolingRate_beforeAGN QuasarAccretionRate
        RadioAccretionRate Sfr SfrBulge XrayLum BulgeSize StellarDiskRadius GasDiskRadius
        CosInclination""",
    ),
    ("int", "DisruptOn MergeOn"),
    ("float", "MagDust[40] Mag[40] MagBulge[40] MassWeightAge rbandWeightAge"),
    ("int", "sfh_ibin sfh_numbins"),
    (
        "float",
        """sfh_DiskMass[20] sfh_BulgeMass[20] sfh_ICM[20] sfh_MetalsDiskMass[20]
        sfh_MetalsBulgeMass[20] sfh_MetalsICM[20]""",
    ),
]


def _2020(rates: str) -> list[tuple[str, str]]:
    return [
        (
            "float",
            """HaloM_Mean200 HaloM_Crit200 HaloM_TopHat HaloPos[3] HaloVel[3] HaloVelDisp HaloVmax
            HaloSpin[3]""",
        ),
        *_PLACE,
        ("float", "ColdGasSpin[3] DiskSpin[3]"),
        *_INFALL,
        (
            "float",
            f"""ColdGas ColdGasRings[12] H2fraction H2fractionRings[12] StellarMass DiskMass
            BulgeMass DiskMassRings[12] BulgeMassRings[12] HotGas EjectedMass BlackHoleMass ICM
            MassFromInSitu MassFromMergers MassFromBursts MetalsColdGas[3] MetalsColdGasRings[36]
            MetalsStellarMass[3] MetalsDiskMass[3] MetalsBulgeMass[3] MetalsDiskMassRings[36]
            MetalsBulgeMassRings[36] MetalsHotGas[3] MetalsEjectedMass[3] MetalsICM[3] DiskSNIIRate
            BulgeSNIIRate ICMSNIIRate MassReturnRateToColdGas MassReturnRateToHotGas
            MetalsReturnRateToHotGas PrimordialAccretionRate CoolingRadius ReheatingRate
            MetalsReheatingRate EjectionRate CoolingRate CoolingRate_beforeAGN QuasarAccretionRate
            RadioAccretionRate {rates} SfrBulge XrayLum BulgeSize DiskRadius ColdGasRadius
            StellarHalfMassRadius StellarHalfLightRadius CosInclination""",
        ),
        ("int", "DisruptOn MergeOn"),
        ("float", "MagDust[5] Mag[5] MagBulge[5] MassWeightAge rbandWeightAge"),
        ("int", "sfh_ibin sfh_numbins"),
        (
            "float",
            """sfh_DiskMass[20] sfh_BulgeMass[20] sfh_DiskMassRings[240] sfh_BulgeMassRings[240]
            sfh_ICM[20] sfh_MetalsDiskMass[60] sfh_MetalsBulgeMass[60] sfh_MetalsICM[60]
            sfh_DiskMass_elements[220] sfh_BulgeMass_elements[220] sfh_ICM_elements[220]
            DiskMass_elements[11] BulgeMass_elements[11] DiskMassRings_elements[132]
            BulgeMassRings_elements[132] ColdGas_elements[11] ColdGasRings_elements[132]
            HotGas_elements[11] ICM_elements[11] EjectedMass_elements[11]""",
        ),
    ]


_MODELS = {
    "the default 2015 layout": _2015,
    "the default 2020 layout": _2020("Sfr SfrInst SfrRings[12] SfrInstRings[12]"),
    "the 2020 layout without SfrInst": _2020("Sfr SfrRings[12]"),
}


def layouts_for(folder: Path, given: Path | None, *, trees: bool) -> list[Layout]:
    """The layouts that the files in a folder may have. Their record size then picks one."""
    named = [given] if given else [folder / n for n in LAYOUT_FILES if (folder / n).is_file()]
    if named:
        return [layout for path in named for layout in read_layouts(path)]
    start = _TREE if trees else _SNAPSHOT
    return [Layout.declared(start + model, origin) for origin, model in _MODELS.items()]

"""Mock merger trees, written in the layouts of L-Galaxies, its database, SAGE and IllustrisTNG."""

import h5py
import numpy as np
import pandas as pd

from sfhdask.sources.readers.sage.files import LAYOUT
from sfhdask.sources.simulation import presets

TNG = presets()["TNG100-1"]
LINKS = ("descendant", "first_progenitor", "next_progenitor", "last_progenitor", "main_leaf")
VALUES = ("sfr", "stars", "mass", "host_mass")


def mock_forest(n_trees, final, seed=0, *, merger_chance=0.03, skip_chance=0.05, roots=None):
    """Depth-first rows whose links are row numbers. Roots lie at or near snapshot ``final``."""
    rng = np.random.default_rng(seed)
    rows = []

    def grow(snapshot, descendant, earliest):
        own = len(rows)
        row = dict.fromkeys(LINKS, -1) | {"snapshot": snapshot, "descendant": descendant}
        rows.append(row)
        row["main_leaf"], previous = own, None
        for rank in range(rng.geometric(1 - merger_chance)):
            before = snapshot - 1 - (rng.random() < skip_chance)
            if before < earliest:
                break
            first_seen = rng.integers(earliest, before + 1) if rank else earliest
            child = grow(before, own, first_seen)
            if previous is None:
                row["first_progenitor"], row["main_leaf"] = child, rows[child]["main_leaf"]
            else:
                rows[previous]["next_progenitor"] = child
            previous = child
        row["last_progenitor"] = len(rows) - 1
        return own

    for _ in range(n_trees):
        grow(int(rng.choice(roots or [final] * 9 + [final - 2])), -1, rng.integers(final // 3 + 1))
    forest = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return with_values(forest, rng)


def with_values(forest, rng):
    size = len(forest["snapshot"])
    values = {name: rng.lognormal(size=size).astype(np.float32) for name in VALUES}
    return forest | values | {"central": rng.random(size) < 0.7}


def with_disruptions(forest, seed=0):
    """Some of the galaxies that merge are disrupted instead."""
    rows, descendant = np.arange(len(forest["snapshot"])), forest["descendant"]
    merges = (descendant >= 0) & (descendant != rows - 1)
    return forest | {"disrupted": merges & (np.random.default_rng(seed).random(len(rows)) < 0.4)}


def repeated(forest, times):
    """Many copies of a forest, with values of their own."""
    size = len(forest["snapshot"])
    shift = np.repeat(np.arange(times) * size, size)
    links = {n: np.where((v := np.tile(forest[n], times)) < 0, -1, v + shift) for n in LINKS}
    snapshot = np.tile(forest["snapshot"], times)
    return with_values(links | {"snapshot": snapshot}, np.random.default_rng(times))


def ids_of(forest, first_id):
    ids = {name: np.where(forest[name] < 0, -1, forest[name] + first_id) for name in LINKS}
    return ids | {"own": first_id + np.arange(len(forest["snapshot"]))}


def follow_links(forest, root, ages, *, instantaneous):
    """One galaxy's histories, by plain recursion over the progenitor links."""
    snapshot, sfr = forest["snapshot"], forest["sfr"]
    full = np.zeros(len(ages))

    def visit(row):
        full[snapshot[row]] += sfr[row]
        child = forest["first_progenitor"][row]
        while child >= 0:
            ends = [sfr[child], sfr[row] if child == forest["first_progenitor"][row] else 0]
            for skipped in range(snapshot[child] + 1, snapshot[row]) if instantaneous else ():
                full[skipped] += np.interp(ages[skipped], ages[snapshot[[child, row]]], ends)
            if not ("disrupted" in forest and forest["disrupted"][child]):
                visit(child)
            child = forest["next_progenitor"][child]

    visit(root)
    branch = [root]
    while forest["first_progenitor"][branch[0]] >= 0:
        branch.insert(0, forest["first_progenitor"][branch[0]])

    def along(values):
        return np.interp(ages, ages[snapshot[branch]], values[branch], left=0)

    def mean(rates):
        return (rates + np.append(0, rates[:-1])) / 2 if instantaneous else rates

    main = along(sfr) if instantaneous else np.bincount(snapshot[branch], sfr[branch], len(ages))
    return {"sfr_main": mean(main), "sfr_full": mean(full), "stars": along(forest["stars"])}


def follow_descendants(forest, row, snapshot):
    """The row that this one has become by a snapshot, or -1, and whether by way of a disruption."""
    is_disrupted = False
    while row >= 0 and forest["snapshot"][row] < snapshot:
        is_disrupted |= "disrupted" in forest and forest["disrupted"][row]
        row = forest["descendant"][row]
    return (row, is_disrupted) if row >= 0 and forest["snapshot"][row] == snapshot else (-1, False)


def write_lgalaxies_trees(path, forest, dtype, first_id=0, simulation="MRscPlanck1", order=None):
    ids, records = ids_of(forest, first_id), np.zeros(len(forest["snapshot"]), dtype)
    fields = {
        "GalID": ids["own"],
        "DescendantGal": ids["descendant"],
        "FirstProgGal": ids["first_progenitor"],
        "NextProgGal": ids["next_progenitor"],
        "LastProgGal": ids["last_progenitor"],
        "MainLeafId": ids["main_leaf"],
        "FileTreeNr": forest.get("file_tree", first_id),
        "SnapNum": forest["snapshot"],
        "Redshift": 1 / np.take(presets()[simulation]["scale_factors"], forest["snapshot"]) - 1,
        "Type": ~forest["central"],
        "DisruptOn": forest.get("disrupted", 0),
        "Sfr": forest["sfr"],
        "StellarMass": forest["stars"],
        "DiskMass": forest["stars"],
        "ColdGas": forest["stars"],
        "Mvir": forest["mass"],
        "CentralMvir": forest["host_mass"],
    }
    for name, values in fields.items():
        records[name] = values
    with path.open("wb") as file:
        header = np.array([1, dtype.itemsize, len(records)], "<i4").tobytes()
        file.write(header.ljust(dtype.itemsize, b"\0"))
        (records if order is None else records[order]).tofile(file)


def millennium_rows(forest, first_id=0):
    """The database's table for MRscPlanck1."""
    ids, scale_factors = ids_of(forest, first_id), presets()["MRscPlanck1"]["scale_factors"]
    columns = {
        "galaxyID": ids["own"],
        "lastProgenitorId": ids["last_progenitor"],
        "mainLeafId": ids["main_leaf"],
        "descendantId": ids["descendant"],
        "snapnum": forest["snapshot"],
        "redshift": 1 / np.take(scale_factors, forest["snapshot"]) - 1,
        "type": (~forest["central"]).astype(int),
        "stellarMass": forest["stars"],
        "mvir": forest["mass"],
        "centralMvir": forest["host_mass"],
        "sfr": forest["sfr"],
        "disruptionOn": np.asarray(forest.get("disrupted", 0), int),
    }
    return pd.DataFrame(columns)


def millennium_dump(rows, end="#OK\n"):
    columns = "".join(f"#COLUMN {i} name={n} JDBC_TYPE=7\n" for i, n in enumerate(rows, 1))
    query = f"#OK\n#SQL= select {', '.join(rows)}\n# from a..b\n#QUERYTIMEOUT 420 sec\n"
    return query + columns + rows.to_csv(index=False) + end


def sage_indices(forest):
    """A galaxy keeps its index along its branch."""
    return (np.cumsum(forest["descendant"] < 0) - 1) * 10**9 + forest["main_leaf"]


def sage_snapshots(forest):
    """The binary records of each of the 64 Millennium snapshots. No rate spans a skipped step."""
    snapshot, descendant, index = forest["snapshot"], forest["descendant"], sage_indices(forest)
    place = pd.Series(index).groupby([snapshot, index // 10**9]).cumcount().to_numpy()
    merges = (descendant >= 0) & (index[descendant] != index)
    fields = {
        "SnapNum": snapshot,
        "GalaxyIndex": index,
        "Type": ~forest["central"],
        "mergeType": np.where(forest.get("disrupted", False), 4, merges),
        "mergeIntoID": np.where(merges, place[descendant], -1),
        "mergeIntoSnapNum": np.where(merges, snapshot[descendant], -1),
        "SfrDisk": forest["sfr"] * 0.75,
        "SfrBulge": forest["sfr"] * 0.25,
        "StellarMass": forest["stars"],
        "Mvir": forest["mass"],
        "CentralMvir": forest["host_mass"],
    }
    records = np.zeros(len(index), LAYOUT.dtype)
    for name, values in fields.items():
        records[name] = values
    return {number: records[snapshot == number] for number in range(64)}


def write_sage_binary(folder, snapshots, task=0):
    """One task's files of a Millennium run."""
    scale_factors = presets()["Millennium"]["scale_factors"]
    trees = np.unique(np.concatenate([r["GalaxyIndex"] for r in snapshots.values()]) // 10**9)
    for snapshot, records in snapshots.items():
        tree = np.searchsorted(trees, records["GalaxyIndex"] // 10**9)
        path = folder / f"model_z{1 / scale_factors[snapshot] - 1:.3f}_{task}"
        write_snapshot(path, records, np.bincount(tree, minlength=len(trees)))


def write_snapshot(path, records, tree_sizes=None):
    """The layout that L-Galaxies and SAGE share."""
    sizes = [len(records)] if tree_sizes is None else tree_sizes
    with path.open("wb") as file:
        np.array([len(sizes), len(records), *sizes], "<i4").tofile(file)
        records.tofile(file)


def subhalo_fields(values):
    def by_type(stars):
        columns = np.zeros((len(stars), 6), np.float32)
        columns[:, 4] = stars
        return columns

    return {
        "SubhaloMassType": by_type(values["stars"]),
        "SubhaloSFR": values["sfr"],
        "SubhaloMass": values["mass"],
        "SubhaloHalfmassRadType": by_type(values["mass"]),
        "SubhaloGasMetallicity": values["host_mass"] / 100,
    }


def sublink_fields(forest, first_id):
    ids = ids_of(forest, first_id)
    subfind_id = forest.get("subfind_id", np.arange(len(ids["own"]))).astype(np.int32)
    return subhalo_fields(forest) | {
        "SubhaloID": ids["own"],
        "DescendantID": ids["descendant"],
        "FirstProgenitorID": ids["first_progenitor"],
        "NextProgenitorID": ids["next_progenitor"],
        "LastProgenitorID": ids["last_progenitor"],
        "MainLeafProgenitorID": ids["main_leaf"],
        "FirstSubhaloInFOFGroupID": ids["own"],
        "SnapNum": forest["snapshot"].astype(np.int16),
        "SubfindID": subfind_id,
        "GroupFirstSub": np.where(forest["central"], subfind_id, subfind_id + 1).astype(np.int32),
        "Group_M_TopHat200": forest["host_mass"],
    }


def write_hdf5(path, datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values


def write_tng_trees(root, forests, final=99):
    """Tree files, and the final snapshot's offsets for illustris_python. Adds ``subfind_id``."""
    counts, first_row, offsets = np.zeros(100, int), 0, []
    for number, forest in enumerate(forests):
        snapshot = forest["snapshot"]
        order, here = np.argsort(snapshot, kind="stable"), np.bincount(snapshot, minlength=100)
        forest["subfind_id"] = np.empty(len(order), int)
        forest["subfind_id"][order] = np.arange(len(order)) + np.repeat(
            counts - here.cumsum() + here, here
        )
        counts += here
        fields = sublink_fields(forest, number * 10**16)
        write_hdf5(root / f"postprocessing/trees/SubLink/tree_extended.{number}.hdf5", fields)
        rows = np.flatnonzero(snapshot == final)
        offsets.append(
            [first_row + rows, fields["SubhaloID"][rows], fields["LastProgenitorID"][rows]]
        )
        first_row += len(snapshot)
    names = [f"Subhalo/SubLink/{name}" for name in ("RowNum", "SubhaloID", "LastProgenitorID")]
    tables = dict(zip(names, np.concatenate(offsets, axis=1), strict=True))
    path = root / f"postprocessing/offsets/offsets_{final:03}.hdf5"
    write_hdf5(path, tables | {"FileOffsets/Subhalo": [0]})
    (root / "output").mkdir(exist_ok=True)


def mock_groups(n_groups, seed=0):
    """The Subhalo and Group tables. Some groups have no subhalo."""
    rng = np.random.default_rng(seed)
    members = rng.poisson(2, n_groups)
    values = with_values({"snapshot": np.zeros(members.sum())}, rng)
    subhalos = subhalo_fields(values) | {
        "SubhaloGrNr": np.repeat(np.arange(n_groups, dtype=np.int32), members),
        "SubhaloFlag": rng.random(members.sum()) < 0.9,
    }
    groups = {
        "GroupFirstSub": np.where(members, members.cumsum() - members, -1).astype(np.int32),
        "Group_M_TopHat200": rng.lognormal(3, size=n_groups).astype(np.float32),
    }
    return subhalos, groups


def write_tng_groups(root, snapshot, subhalos, groups, n_chunks, *, spelling="Nsubgroups"):
    """Split the two tables unevenly and differently. Of several chunks, the first is empty."""
    folder = root / f"output/groups_{snapshot:03}"
    folder.mkdir(parents=True, exist_ok=True)
    time = TNG["scale_factors"][snapshot]
    header = {"HubbleParam": TNG["h"], "Omega0": TNG["omega_m"], "BoxSize": 75000.0}
    header |= {"Time": time, "Redshift": 1 / time - 1, "NumFiles": n_chunks}
    tables = [("Subhalo", spelling, subhalos, 1), ("Group", "Ngroups", groups, 3)]
    for chunk in range(n_chunks):
        with h5py.File(folder / f"fof_subhalo_tab_{snapshot:03}.{chunk}.hdf5", "w") as file:
            file.create_group("Header").attrs.update(header)
            for name, stem, table, power in tables:
                total = len(next(iter(table.values())))
                shares = np.append(0, np.linspace(n_chunks == 1, 1, n_chunks)) ** power
                start, stop = np.rint(shares * total).astype(int)[chunk : chunk + 2]
                file["Header"].attrs.update(
                    {f"{stem}_Total": total, f"{stem}_ThisFile": stop - start}
                )
                group = file.create_group(name)
                for field, values in table.items() if stop > start else ():
                    group[field] = values[start:stop]
    return folder


def write_sage_hdf5(path, snapshots):
    """One core's file, of just the fields that are read, from each snapshot's binary records."""
    names = """GalaxyIndex Type StellarMass Mvir CentralMvir ColdGas MetalsColdGas SfrDisk SfrBulge
        DiskScaleRadius dT mergeType mergeIntoID mergeIntoSnapNum"""
    with h5py.File(path, "w") as file:
        file["Header/snapshot_redshifts"] = (
            1 / np.array(presets()["Millennium"]["scale_factors"]) - 1
        )
        simulation = {"hubble_h": 0.73, "omega_matter": 0.25, "box_size": 100.0}
        file.create_group("Header/Simulation").attrs.update(simulation)
        file.create_group("Header/Runtime").attrs["frac_volume_processed"] = 0.5
        file.create_group("TreeInfo").attrs["ForestNr_Mulfac"] = 10**9
        for snapshot, records in snapshots.items():
            file.create_group(f"Snap_{snapshot}").attrs["num_gals"] = len(records)
            for name in names.split():
                file[f"Snap_{snapshot}/{name.replace('Scale', '')}"] = records[name]

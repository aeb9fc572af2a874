"""Mock halos in the layouts of consistent-trees and Rockstar."""

import numpy as np
import pandas as pd

H, BOX = 0.7, 100.0


def mock_halos(n_halos, seed=0):
    """In order of x. A third are subhalos, some of which name another subhalo as their parent."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(n_halos) + 2**60
    rank = np.arange(n_halos)
    parent = np.where(rank % 3 == 2, ids[(rng.random(n_halos) * rank).astype(int)], -1)
    halos = {"id": ids, "upid": parent, "mvir": rng.lognormal(27, size=n_halos)}
    halos |= {"M200c": halos["mvir"] * 0.8, "Mpeak": halos["mvir"] * 1.5}
    halos |= {name: rng.uniform(0, BOX, n_halos) for name in "xyz"}
    others = ["vx", "vy", "vz", "rvir", "rs", "vmax", "Spin_Bullock", "b_to_a(500c)", "T/|U|"]
    halos |= {name: rng.uniform(0.1, 1, n_halos) for name in others}
    return pd.DataFrame(halos).sort_values("x", ignore_index=True)


def write_hlist(path, halos, scale_factor=0.5):
    halos = halos.assign(scale=scale_factor)[["scale", *halos]]
    names = " ".join(f"{name}({number})" for number, name in enumerate(halos))
    header = f"#Omega_M = 0.300000; Omega_L = 0.700000; h0 = {H:f}\n#Full box size = {BOX:f} Mpc/h"
    return _write(path, f"#{names}\n{header}\n#ID: ID of halo.\n", halos)


def write_rockstar(path, halos, scale_factor=0.5):
    """With a last column PID, if the halos have parents, as find_parents writes it."""
    halos = halos[sorted(halos, key="upid".__eq__)].rename(columns={"upid": "PID", "id": "ID"})
    header = f"#a = {scale_factor}\n#Om = 0.3; Ol = 0.7; h = {H}\n#Box size: {BOX} Mpc/h\n"
    return _write(path, f"#{' '.join(halos)}\n{header}", halos)


def _write(path, header, halos):
    path.parent.mkdir(exist_ok=True)
    path.write_text(header + halos.to_csv(sep=" ", header=False, index=False, float_format="%.7g"))
    return path

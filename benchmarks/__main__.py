"""Run each benchmark at its default size, in a process of its own."""

import subprocess
import sys

NAMES = """lognormal models measures pca analyses mixtures cgpd store ingest sources binary_tables
    binned_statistics forests text interface large_bin scheduling
    mocks mock_accuracy model_accuracy populate_box whole_box"""

for name in NAMES.split():
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)

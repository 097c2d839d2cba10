"""What a new process pays: the first fit ever, a later first fit beside Rscript, and ten million rows' memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from pyport.parity.installation import find_installation

SLEEP = "Reaction ~ Days + (Days | Subject)"
SMALL = f"import pyport as pp; pp.lmer('{SLEEP}', pp.dataset('sleepstudy')).fixef()"
SPARSE = (
    "import pyport as pp; from benchmarks.workloads import moving_pupils; "
    "pp.lmer('y ~ year + (1 | pupil) + (1 | teacher) + (1 | school)', moving_pupils())"
)
HUGE = """
import time, pyport as pp
from benchmarks.harness import peak_megabytes
from benchmarks.workloads import repeated_measures
frame = repeated_measures(1_000_000, 10)[["y", "time", "arm", "subject"]].sample(frac=1, random_state=1)
started = time.perf_counter()
pp.lmer("y ~ time + arm + (time | subject)", frame)
print(f"{time.perf_counter() - started:.1f} s, {peak_megabytes():.0f} MB with the data")
"""


def seconds(command, environment=None):
    started = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    for name, code in (("sleepstudy", SMALL), ("moving pupils", SPARSE)):
        with tempfile.TemporaryDirectory() as empty:
            first = seconds([sys.executable, "-c", code], os.environ | {"NUMBA_CACHE_DIR": empty})
        print(f"First fit ever, {name}: {first:.1f} s")
    r = find_installation()
    in_r = ["Rscript", "-e", f"library(lme4); fixef(lmer({SLEEP}, sleepstudy))"]
    pairs = [(seconds([sys.executable, "-c", SMALL]), seconds(in_r, r.environment())) for _ in range(6)]
    ours, theirs = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    print(f"New process, sleepstudy: {ours:.2f} s; Rscript with lme4 takes {theirs / ours:.2f}× that")
    print("Ten million shuffled rows in a million groups: ", end="", flush=True)
    subprocess.run([sys.executable, "-c", HUGE], check=True)

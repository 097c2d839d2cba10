"""Time contenders on one workload, each in its own process, and print the ratios as a Markdown table."""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

from pyport.fit.fit import solution_of
from pyport.parity.request import Audited
from pyport.parity.session import call_r

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


def median_seconds(run, seconds=2.0):
    """The median time of `run` after a warm-up, with its last result. A slow call is its own only sample."""
    times = []
    while sum(times[1:]) < seconds and sum(times) < 5 * seconds:
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times), result


def timed(run, check):
    """Time a Python contender. `check` reduces its result to one number that all contenders should share."""
    seconds, result = median_seconds(run)
    return {"seconds": seconds, "check": float(check(result)), "megabytes": peak_megabytes()}


def uncached(fit):
    """Return a copy of an `lmer` fit that has computed nothing since its estimates."""
    solution = solution_of(fit)
    return type(fit)(fit.call, replace(solution, effects=replace(solution.effects)))


def timed_in_r(fit, function="benchmark", script=None, **arguments):
    """Time R's default call for the same model, through the script that audits use."""
    audited = Audited.of(fit)
    model = audited.call | audited.data
    result = call_r(script or model["script"], function, model=model, **arguments)
    return {name: math.nan if value[0] is None else value[0] for name, value in result.items()}


def peak_megabytes(reset=False):
    """Of this process, where Linux tells; `getrusage` would include the parent's."""
    status = Path("/proc/self/status")
    if reset and status.exists():
        status.with_name("clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024 if status.exists() else 0


def _cell(result, ours):
    if "limit" in result:
        return f"over {result['limit'] / ours['seconds']:.0f}×, stopped"
    if "error" in result:
        return result["error"]
    gap = result["check"] - ours["check"]  # NaN where the two do different jobs.
    ratio = result["seconds"] / ours["seconds"]
    memory = f", {result['megabytes']:.0f} MB" if result.get("megabytes") else ""
    return f"**{ratio:.{0 if ratio >= 10 else 1 if ratio >= 0.1 else 2}f}×**{memory}" + (
        f", off by {gap:.2g}" if abs(gap) > 0.01 else ""
    )


def main(workloads, contenders):
    """`contenders` maps names, pyport first, to functions of a workload that return None where they do not apply."""
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="*", help="parts of the names of the workloads to run")
    parser.add_argument("--skip", nargs="*", default=[], help="contenders to leave out")
    parser.add_argument("--limit", type=float, default=300, help="seconds allowed to each contender")
    parser.add_argument("--threads", action="store_true", help="let libraries use every core")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        warnings.simplefilter("ignore")
        print(json.dumps(contenders[options.child[1]](workloads[options.child[0]])))
        return

    def measure(workload, contender):
        command = [sys.executable, "-m", sys.modules["__main__"].__spec__.name, "--child", workload, contender]
        environment = os.environ | ({} if options.threads else ONE_THREAD)
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, start_new_session=True) as child:
            try:
                output = child.communicate(timeout=options.limit)[0]
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, 9)
                return {"limit": options.limit}
        return {"error": "failed"} if child.returncode else json.loads(output.splitlines()[-1]) or {"error": "-"}

    names = [name for name in contenders if name not in options.skip]
    print(f"| Workload | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for workload in workloads:
        if not options.only or any(part in workload for part in options.only):
            ours, *others = (measure(workload, name) for name in names)
            own = f"{1000 * ours['seconds']:.{2 if ours['seconds'] < 0.01 else 0}f} ms, {ours['megabytes']:.0f} MB"
            print(f"| {workload} | {' | '.join([own, *(_cell(result, ours) for result in others)])} |", flush=True)

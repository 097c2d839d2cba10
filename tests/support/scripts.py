"""The exported R script, run as an auditor would."""

import re
import subprocess

from pyport.parity.installation import find_installation


def run_script(folder, *arguments):
    """Return the converged estimates that plain Rscript prints."""
    own = find_installation()
    command = [own.prefix / "bin" / "Rscript", "--vanilla", "audit.R", *arguments]
    result = subprocess.run(command, cwd=folder, env=own.environment(), capture_output=True, text=True)
    if result.returncode:
        return result.stderr
    [block] = [block for block in result.stdout.split("\n\n") if block.startswith("estimate\n")]
    return [float(line.split()[-1]) for line in block.splitlines() if re.search(r"\d$", line)]


def converged(report):
    return report.table().query("quantity == 'estimate'").r_converged

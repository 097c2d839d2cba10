"""The manual's example of a new model gets everything from its package, its R script and one line."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import TESTS

SCRIPT = """
import sys
import pyport as pp
from pyport.cli import main

fit = pp.ols("Reaction ~ Days", pp.dataset("sleepstudy"), unbiased=False)
assert fit.update(subset="Days > 1").call.options == {"unbiased": False, "subset": "Days > 1"}
assert pp.bootstrap(fit, n=20, seed=1, progress=False).replicates.std().min() > 0
mean = fit.predict({"Days": [4.5]}, se_fit=True)
assert abs(pp.emmeans(fit, "Days").tidy().std_error[0] - mean.se_fit[0]) < 1e-9
assert pp.audit(fit).passed and pp.audit_plan("plan.toml").passed
sys.argv = ["pyport", "audit", "ols", "Reaction ~ Days", "sleepstudy", "--no-unbiased"]
main()
"""


@pytest.mark.r
def test_one_package_one_script_and_one_line_make_a_model(tmp_path):
    root = TESTS.parent
    for folder in ("pyport", "reference_r"):
        shutil.copytree(root / folder, tmp_path / folder)
    section = (root / "docs" / "development.md").read_text().partition("## Adding a model")[2]
    (tmp_path / "pyport" / "ols").mkdir()
    (tmp_path / "pyport" / "ols" / "__init__.py").write_text(re.search(r"(?s)```python\n(.*?)```", section)[1])
    (tmp_path / "reference_r" / "ols.R").write_text(re.search(r"(?s)```R\n(.*?)```", section)[1])
    registry = tmp_path / "pyport" / "registry.py"
    registry.write_text(registry.read_text().replace("MODELS = {", 'MODELS = {"ols": "pyport.ols",'))
    (tmp_path / "plan.toml").write_text('[[audit]]\ndata="sleepstudy"\nmodel="ols"\nformula="Reaction ~ Days"\n')
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "Audit PASSED: ols" in result.stdout, result.stderr

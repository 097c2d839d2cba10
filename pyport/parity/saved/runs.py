"""geepack takes each run of rows with one id as a subject. That is right for patients numbered within centres."""

import numpy as np

from pyport.errors import silenced
from pyport.formula.design import build_design
from pyport.formula.grouping import Grouping
from pyport.formula.specification import specify
from pyport.formula.syntax import names_in
from pyport.parity.saved.objects import SavedFit
from pyport.parity.saved.python_code import code
from pyport.parity.saved.sources import Inputs


def _has_subjects_in_runs(inputs: Inputs) -> bool:
    """Whether ids come back in runs that are whole subjects, not pieces of them as in shuffled rows."""
    with silenced():
        design = build_design(specify(inputs.formula, inputs.data, **inputs.row_options))
    values = {
        name: design.variables[node.text]
        for name, node in design.specification.row_options.items()
        if name in ("id", "waves")
    }
    subjects = Grouping.of("id", [values["id"]])
    lengths = np.diff(np.flatnonzero(np.diff(subjects.codes, prepend=-1, append=-1)))
    waves_tell_rows_apart = "waves" in values and Grouping.of("", list(values.values())).count == len(design)
    return len(lengths) > subjects.count and lengths[lengths > 1].sum() * 2 > len(design) and not waves_tell_rows_apart


def with_runs_as_subjects(saved: SavedFit, inputs: Inputs) -> tuple[Inputs, dict[str, str]]:
    """Number the runs if an id comes back in runs of several rows. Also return the options that then change."""
    if saved.model != "geeglm" or "id" not in inputs.row_options or not _has_subjects_in_runs(inputs):
        return inputs, {}
    frame, name = inputs.data, "run"
    while name in frame:
        name += "_"
    keys = (
        [inputs.row_options["id"]] if inputs.row_options["id"] in frame else list(names_in(saved.row_options()["id"]))
    )
    numbers = frame.reset_index(drop=True).groupby(keys, observed=True).ngroup().dropna()
    runs = numbers.diff().ne(0).cumsum().reindex(range(len(frame))).to_numpy()
    shown = list(names_in(saved.row_options()["id"]))
    step = f"data[{code(name)}] = data.groupby({shown!r}, observed=True).ngroup().dropna().diff().ne(0).cumsum()"
    changed = {"id": name}
    return inputs._replace(
        data=frame.assign(**{name: runs}), row_options=inputs.row_options | changed, steps=[*inputs.steps, step]
    ), changed

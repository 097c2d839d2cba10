"""Both routes to R, rpy2 and a plain Rscript, carry the same values and end in the same ways."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import pyport as pp
from pyport.parity.installation import managed_installation
from pyport.parity.session import call_r
from tests.support import TESTS

pytestmark = pytest.mark.r
TEXTS = ["größe", "体重", "🙂", "", "NA", 'a"); stop("b', "back\\slash\n\r\t`", "x" * 50_000]


def use_rscript(monkeypatch):
    monkeypatch.setenv("PYPORT_RSCRIPT", str(managed_installation().prefix / "bin" / "Rscript"))
    monkeypatch.setenv("LC_ALL", "C")


@pytest.fixture(params=["rpy2", "Rscript"])
def route(request, monkeypatch):
    if request.param == "Rscript":
        use_rscript(monkeypatch)
    return request.param


@pytest.fixture
def ask(route, tmp_path):
    script = tmp_path / "größe und maß" / "ask.R"
    script.parent.mkdir()
    script.write_text("ask <- function(code, x = NULL) eval(parse(text = code))")
    return lambda code, x=None, **options: call_r(script, "ask", code=code, x=x, **options)


def test_the_route_is_the_one_asked_for(route, ask):
    assert ask("commandArgs()[1] == 'pyport'") == [route == "rpy2"]


def test_doubles_are_exact(ask):
    numbers = np.random.default_rng(1).integers(0, 2**64, 120_000, dtype=np.uint64).view(float)
    numbers = np.r_[numbers[~np.isnan(numbers)], 0.0, -0.0, 5e-324, np.inf, -np.inf]
    assert np.array(ask("x", numbers)).tobytes() == numbers.tobytes()
    assert ask("c(x, NA)", [0.1, float("nan"), 2**53]) == [0.1, None, 2**53, None]


def test_text_stays_text(ask):
    assert ask("x", TEXTS) == TEXTS
    assert ask("nchar(x)", TEXTS) == [len(text) for text in TEXTS]
    assert ask("x", {"体重": "a"}) == {"体重": ["a"]}
    assert ask("all.vars(str2lang(x))", "größe ~ 体重") == ["größe", "体重"]
    assert ask("y <- iconv(x, 'UTF-8', 'latin1'); list(y, setNames(list(1), y))", "ß") == [["ß"], {"ß": [1]}]


@pytest.mark.parametrize(("text", "message"), [("a\0b", "NUL"), ("\udc80", "not valid Unicode")])
def test_text_that_r_cannot_hold_is_refused(ask, text, message):
    with pytest.raises(pp.RError, match=message):
        ask("x", text)


@pytest.mark.parametrize(
    ("value", "in_r"),
    [
        (None, "NULL"),
        ([], "list()"),
        ({}, "setNames(list(), character())"),
        (np.empty(0), "numeric()"),
        ((True, np.False_), "c(TRUE, FALSE)"),
        ([1, np.int32(2), 0.5], "c(1, 2, 0.5)"),
        (["a", None, 1], "list('a', NULL, 1)"),
        ({"a": None, "b": {"c": np.str_("d")}}, "list(a = NULL, b = list(c = 'd'))"),
        (np.arange(6).reshape(2, 3), "rbind(c(0, 1, 2), c(3, 4, 5))"),
    ],
)
def test_what_r_receives(ask, value, in_r):
    assert ask(f"identical(x, {in_r})", value) == [1]


@pytest.mark.parametrize(
    ("in_r", "value"),
    [
        ("NULL", None),
        ("list(list(), character(), integer(), NULL)", [[], [], [], None]),
        ("c(a = TRUE, b = NA)", [1, None]),
        ("matrix(c(a = 'x', NA), 1)", ["x", None]),
        ("list(a = 1:2, b = list(c = factor('z')))", {"a": [1, 2], "b": {"c": [1]}}),
        ("data.frame(day = as.Date('1970-01-03'), s = I('a'))", {"day": [2], "s": ["a"]}),
        ("cat('noise'); message('noise'); tapply(1:2, c('a', 'b'), list)", {"a": [1], "b": [2]}),
    ],
)
def test_what_python_receives(ask, in_r, value):
    assert ask(in_r) == value


def has_ended(process):
    for _ in range(100):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    ("code", "message"),
    [("repeat {}", "within 1 seconds"), ("tools::pskill(Sys.getpid(), 9)", "unexpectedly"), ("q()", "unexpectedly")],
)
def test_a_hang_or_crash_leaves_nothing_behind(ask, code, message):
    r, folder = psutil.Process(int(ask("Sys.getpid()")[0])), Path(ask("tempdir()")[0])
    with pytest.raises(pp.RError, match=message):
        ask(code, timeout=1 if "repeat" in code else 60)
    assert has_ended(r)
    assert not folder.parent.exists()
    assert ask("1 + 1") == [2]


def test_a_busy_r_ends_with_a_killed_parent(route):
    code = "from tests.support import r_eval\nprint(int(r_eval('Sys.getpid()')[0]), flush=True)\nr_eval('repeat {}')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=TESTS.parent, stdout=subprocess.PIPE) as parent:
        r = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.5)
        parent.kill()
    assert has_ended(r)


def test_an_audit_is_the_same_by_both_routes(sleep, monkeypatch):
    fit = pp.lmer("Reaction ~ Tage_ä + (1 | Subject)", sleep.rename(columns={"Days": "Tage_ä"}))
    embedded = pp.audit(fit)
    use_rscript(monkeypatch)
    plain = pp.audit(fit)
    assert plain.passed
    assert plain.table().r_converged.tolist() == pytest.approx(embedded.table().r_converged.tolist(), nan_ok=True)

"""Printing on the consoles of Windows, whose encodings lack Greek letters and curly quotes."""

import io
import os
import subprocess
import sys

import pytest

import pyport as pp

ENCODINGS = ["cp1252", "cp437"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_results_print_whatever_their_labels(sleep, monkeypatch, encoding):
    frame = sleep.assign(λ=sleep.Days.mod(2).map({0: "甲", 1: "乙"}))
    fit = pp.lm("Reaction ~ Days + λ", frame)
    for result in (fit, fit.summary(), fit.tidy(), fit.anova(), pp.emmeans(fit, "λ")):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        print(result, flush=True)
        assert b"lambda" in sys.stdout.buffer.getvalue() and "λ" in repr(result)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_commands_help_prints(encoding):
    command = [sys.executable, "-m", "pyport", "fit", "gamlss", "--help"]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True)
    assert result.returncode == 0 and b"For mu," in b" ".join(result.stdout.split())

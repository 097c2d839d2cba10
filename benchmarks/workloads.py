"""Seeded data for the benchmarks. Each frame has a normal `y`, a 0/1 `binary` and a Poisson `count`."""

import numpy as np
import pandas as pd


def _with_responses(rng, columns, signal):
    rows = len(signal)
    outcomes = {
        "y": 2 + signal + rng.normal(size=rows),
        "binary": (rng.logistic(size=rows) < signal).astype(np.int64),
        "count": rng.poisson(np.exp(0.5 + 0.5 * signal)),
    }
    return pd.DataFrame(columns | outcomes)


def _effect(rng, codes, sd):
    return sd * rng.normal(size=codes.max() + 1)[codes]


def repeated_measures(subjects, visits=5, seed=1):
    """Visits at irregular times, so that no two subjects share a design."""
    rng = np.random.default_rng(seed)
    subject = np.arange(subjects).repeat(visits)
    time = (np.tile(np.arange(visits), subjects) + rng.uniform(-0.4, 0.4, len(subject))) * 4 / visits - 1
    arm = rng.integers(2, size=subjects)[subject]
    level = _effect(rng, subject, 1.0)
    signal = level + (0.3 + 0.15 * level + _effect(rng, subject, 0.4)) * time - 0.3 * arm
    return _with_responses(rng, {"subject": subject, "time": time, "arm": arm}, signal)


def nested(rows=50_000, classes=5_000, schools=500, districts=50, seed=2):
    rng = np.random.default_rng(seed)
    group = rng.integers(classes, size=rows)
    school = rng.integers(schools, size=classes)[group]
    district = rng.integers(districts, size=schools)[school]
    x = rng.normal(size=rows)
    signal = 0.4 * x + sum(
        _effect(rng, codes, 0.5) + _effect(rng, codes, 0.25) * x for codes in (group, school, district)
    )
    return _with_responses(rng, {"group": group, "school": school, "district": district, "x": x}, signal)


def moving_pupils(pupils=10_000, teachers=1_500, schools=80, years=4, seed=3):
    """Each year a pupil gets a new teacher, and one in ten moves to a nearby school."""
    rng = np.random.default_rng(seed)
    moves = (rng.random((pupils, years)) < 0.1) * rng.integers(-3, 4, (pupils, years))
    school = ((rng.integers(schools, size=(pupils, 1)) + moves.cumsum(axis=1)) % schools).ravel()
    first = np.linspace(0, teachers, schools + 1).astype(int)
    teacher = rng.integers(first[school], first[school + 1])
    pupil, year = np.arange(pupils).repeat(years), np.tile(np.arange(years), pupils)
    signal = 0.2 * year + _effect(rng, pupil, 0.9) + _effect(rng, teacher, 0.4) + _effect(rng, school, 0.3)
    return _with_responses(rng, {"pupil": pupil, "teacher": teacher, "school": school, "year": year}, signal)


def subjects_by_items(subjects=60, items=40, seed=4):
    """A two-by-two experiment in a Latin square, with a few trials lost."""
    rng = np.random.default_rng(seed)
    subject, item = np.arange(subjects).repeat(items), np.tile(np.arange(items), subjects)
    a, b = (subject + item) % 2 - 0.5, (subject + item) // 2 % 2 - 0.5
    signal = 0.3 * a + sum(
        _effect(rng, codes, sd) * column
        for codes in (subject, item)
        for sd, column in ((0.6, 1), (0.4, a), (0.3, b), (0.3, a * b))
    )
    frame = _with_responses(rng, {"subject": subject, "item": item, "a": a, "b": b}, signal)
    return frame[rng.random(len(frame)) > 0.03].reset_index(drop=True)

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from tests.support import Case, load, recorded_and_live, simulate_groups

SLOPES = "Reaction ~ Days + (Days | Subject)"
REQUIRED = {"rows", "groups", "loglik", "aic", "bic", "variance", "ranef", "condvar", "fitted"}


def with_periods(frame):
    return frame.assign(t=pd.Categorical(frame.Days // 2))


def with_gaps(frame):
    rng = np.random.default_rng(5)
    return frame.mask(rng.random(frame.shape) < 0.04).sample(frac=1, random_state=1)


def with_weights(frame):
    return frame.assign(w=(np.arange(len(frame)) % 4) / 2, base=frame.Days**2 / 10)


CASES = [
    Case("sleep", "sleepstudy", SLOPES, live=True),
    Case("sleep-ml", "sleepstudy", SLOPES, {"reml": False}),
    Case("sleep-uncorrelated", "sleepstudy", "Reaction ~ Days + (Days || Subject)"),
    Case("sleep-missing", "sleepstudy", "log(Reaction) ~ scale(Days) + (Days | Subject)", prepare=with_gaps, live=True),
    Case("sleep-weights", "sleepstudy", SLOPES, {"weights": "w", "offset": "base", "subset": "Days > 0"}, with_weights),
    Case(
        "sleep-arrays",
        "sleepstudy",
        "Reaction ~ . - Subject + (1 | Subject)",
        {"weights": np.arange(180) % 3 + 1, "subset": np.arange(180) % 7 > 0},
        live=True,
    ),
    Case("sleep-aliased", "sleepstudy", "Reaction ~ I(2 * Days) + Days + I(Days^2) + (1 | Subject)"),
    Case("sleep-year", "sleepstudy", "Reaction ~ I(Days + 2000) + (I(Days + 2000) | Subject)"),
    Case("sleep-income", "sleepstudy", "Reaction ~ I(Days * 1e4) + (I(Days * 1e4) | Subject)"),
    Case("sleep-no-fixed", "sleepstudy", "I(Reaction - 300) ~ 0 + (1 | Subject)"),
    Case(
        "sleep-tied-terms", "sleepstudy", "Reaction ~ ns(Days, 2) + (1 | t) + (Days || Subject)", prepare=with_periods
    ),
    Case(
        "sleep-computed-group",
        "sleepstudy",
        "Reaction ~ Days + (1 | factor(Subject)) + (1 | interaction(Subject, Days > 4))",
    ),
    Case("sleep-diag", "sleepstudy", "Reaction ~ Days + diag(Days | Subject)"),
    Case("sleep-diag-hom", "sleepstudy", "Reaction ~ Days + diag(0 + t | Subject, hom = TRUE)", prepare=with_periods),
    Case("sleep-us", "sleepstudy", "Reaction ~ Days + us(0 + t | Subject)", prepare=with_periods),
    Case("sleep-cs", "sleepstudy", "Reaction ~ Days + cs(0 + t | Subject)", prepare=with_periods),
    Case("sleep-cs-hom", "sleepstudy", "Reaction ~ Days + cs(0 + t | Subject, hom = TRUE)", prepare=with_periods),
    Case("sleep-ar1", "sleepstudy", "Reaction ~ Days + ar1(0 + t | Subject)", prepare=with_periods, live=True),
    Case("sleep-ar1-het", "sleepstudy", "Reaction ~ Days + ar1(0 + t | Subject, hom = FALSE)", prepare=with_periods),
    Case("dyestuff", "lme4::Dyestuff", "Yield ~ 1 + (1 | Batch)"),
    Case("dyestuff2-boundary", "lme4::Dyestuff2", "Yield ~ 1 + (1 | Batch)", live=True),
    Case("penicillin", "lme4::Penicillin", "diameter ~ 1 + (1 | sample) + (1 | plate)", live=True),
    Case("pastes", "lme4::Pastes", "strength ~ 1 + (1 | batch/cask)"),
    Case("cake", "lme4::cake", "angle ~ recipe * temperature + (1 | recipe:replicate)"),
    Case(
        "cake-sum",
        "lme4::cake",
        "angle ~ recipe * poly(temp, 2) + (1 | replicate/recipe)",
        {"contrasts": {"recipe": "contr.sum"}, "reml": False},
    ),
    Case("arabidopsis", "lme4::Arabidopsis", "log1p(total.fruits) ~ factor(nutrient) * amd + status + (1 | popu/gen)"),
    Case(
        "insteval-part",
        "lme4::InstEval",
        "y ~ service + lectage + (1 | s) + (1 | d) + (service | dept)",
        prepare=lambda frame: frame.iloc[:2500],
    ),
    Case("orthodont", "nlme::Orthodont", "distance ~ age * Sex + (age | Subject)"),
    Case("oats", "nlme::Oats", "yield ~ ordered(nitro) + Variety + (1 | Block/Variety)"),
    Case("oats-slopes", "nlme::Oats", "yield ~ nitro + (nitro | Block/Variety)"),
    Case("machines", "nlme::Machines", "score ~ Machine + (0 + Machine | Worker)", live=True),
    Case("oxide", "nlme::Oxide", "Thickness ~ 1 + (1 | Source/Lot/Wafer)"),
    Case("oxboys", "nlme::Oxboys", "height ~ poly(age, 3) + (age + I(age^2) | Subject)"),
    Case("pixel", "nlme::Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Side:Dog)"),
    Case("rail", "nlme::Rail", "travel ~ (1 | Rail)"),
    Case("ergostool", "nlme::ergoStool", "effort ~ Type + (1 | Subject)", {"contrasts": {"Type": "contr.helmert"}}),
    Case("bodyweight", "nlme::BodyWeight", "weight ~ Time * Diet + (Time | Rat)"),
    Case("ratpup", "nlme::RatPupWeight", "weight ~ Treatment * sex + Lsize + (1 | Litter)", {"weights": "1 / Lsize"}),
    Case("assay", "nlme::Assay", "logDens ~ sample * dilut + (1 | Block) + (1 | Block:sample) + (1 | Block:dilut)"),
    Case("ovary", "nlme::Ovary", "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time) + (sin(2 * pi * Time) | Mare)"),
    Case("milk", "nlme::Milk", "protein ~ bs(Time, df = 5) + Diet + (Time | Cow)"),
    Case("igf", "nlme::IGF", "conc ~ age + (age | Lot)"),
    Case("bdf", "nlme::bdf", "langPOST ~ IQ.verb * sex + ses + (IQ.verb | schoolNR)", {"reml": False}),
    Case("carrots", "lmerTest::carrots", "Preference ~ sens2 * Homesize + Age + (sens2 | Consumer) + (1 | Product)"),
    Case("ham", "lmerTest::ham", "Informed.liking ~ Product * Information + (1 | Consumer) + (1 | Product:Consumer)"),
    Case(
        "tvbo",
        "lmerTest::TVbo",
        "Sharpnessofmovement ~ TVset * Picture + (1 | Assessor) + (0 + TVset | Assessor:Picture)",
    ),
    Case(
        "nested-slopes",
        lambda: simulate_groups(1, (250, 70, 12), 900, nested=True),
        "y ~ x + (x | g0) + (x | g1) + (x | g2)",
    ),
    Case("sparse-crossed", lambda: simulate_groups(2, (300, 200), 700), "y ~ x + (1 | g0) + (x | g1)"),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.lmer, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.r
@pytest.mark.full
@pytest.mark.parametrize(
    ("data", "formula"),
    [
        ("lme4::InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
        ("nlme::MathAchieve", "MathAch ~ SES * MEANSES + Minority + Sex + (SES | School)"),
    ],
)
def test_large_models_match_r(data, formula):
    report = pp.audit(pp.lmer(formula, load(data)))
    assert report.passed, report

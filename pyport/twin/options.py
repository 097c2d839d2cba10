"""The options that `ace` and `ace_bayes` share."""

from collections.abc import Mapping
from typing import Annotated, Any

from pyport.fit.options import About, read_pairs
from pyport.twin.structure import MODELS

Pair = Annotated[Any, About(metavar="COLUMN", help="The identifier that co-twins share.")]
Zygosity = Annotated[
    Any, About(metavar="COLUMN", help="Labels such as MZ, dz or MZFF. Opposite-sex ones, such as DZOS, need `codes`.")
]
ModelName = Annotated[str, About(MODELS, flag="--components", help="The parts of the variance.")]
Pooled = Annotated[
    bool,
    About(help="One distribution of incomplete covariates for both zygosities. It biases A if they are heritable."),
]
Codes = Annotated[
    Mapping[Any, str | None] | None,
    About(
        help='The meaning of other zygosity codes, such as `{1: "MZ", 3: "DZ", 5: None}`. None leaves those pairs out.',
        flag="--code",
        metavar="CODE=MZ|DZ|none",
        from_texts=read_pairs,
    ),
]

"""Draw rows by adversarial random forests: `python arf.py TRAIN.csv N DRAWN.csv`.

arfpy takes no missing values and does not round, so it gets a flag for each incomplete column, and
its draws are rounded and clipped as the real values are.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from arfpy.arf import arf


def main(source, count, target):
    real = pd.read_csv(source, keep_default_na=False, na_values=[""])
    numbers = real.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 12]
    flags = numbers.isna().loc[:, numbers.isna().any()].add_suffix(" is missing")
    labels = real.drop(columns=numbers.columns).join(flags).astype(str).astype("category")
    forest = arf(
        numbers.fillna(numbers.median()).astype(float).join(labels), verbose=False, random_state=0
    )
    forest.forde()
    drawn = forest.forge(int(count)).astype(object).replace("nan", np.nan)
    for name, values in numbers.items():
        known = values.dropna()
        digits = next((d for d in range(7) if np.allclose(known.round(d), known, atol=1e-9)), 12)
        drawn[name] = drawn[name].astype(float).round(digits).clip(known.min(), known.max())
        if (flag := f"{name} is missing") in drawn:
            drawn[name] = drawn[name].mask(drawn[flag] == "True")
    drawn[real.columns].to_csv(target, index=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    main(*sys.argv[1:])

# /// script
# dependencies = ["statsforecast==2.1.1", "mlforecast==1.1.0", "lightgbm==4.7.0", "scikit-learn", "pyarrow"]
# ///
"""A peer's forecasts, on one core. They need pandas 2, so `uv run` gives this an environment of its own.

The arguments are the peer, a Parquet file that the forecasts replace, the step, the horizon, and the seasons.
It prints the seconds.
"""

import sys
import time

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import LocalStandardScaler
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

peer, path, step, horizon, *seasons = (int(word) if word.isdecimal() else word for word in sys.argv[1:])
past = pd.read_parquet(path)
started = time.perf_counter()
if peer == "AutoETS":
    future = StatsForecast([AutoETS(season_length=seasons[0])], step).forecast(df=past, h=horizon)
else:
    model = MLForecast(
        LGBMRegressor(verbose=-1, n_jobs=1),
        step,
        lags=sorted({*range(1, seasons[0] + 1), *(k * season for season in seasons for k in (1, 2))}),
        lag_transforms={1: [RollingMean(season) for season in seasons]},
        date_features=["hour", "dayofweek", "dayofyear", "month"],
        target_transforms=[LocalStandardScaler()],
    )
    future = model.fit(past).predict(horizon)
print(time.perf_counter() - started)
future.set_axis(["unique_id", "ds", "value"], axis=1).to_parquet(path)

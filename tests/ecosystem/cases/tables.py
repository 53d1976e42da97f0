"""Tables and time series, in pandas and polars."""

import numpy as np

from ecosystem.case import case, part_of
from ecosystem.generated import WORDS, sentences


def write_sales(folder, rng):
    import pandas as pd

    shops, days = 400, 1_000
    columns = {
        "shop": np.repeat(WORDS[:shops], days),
        "day": np.tile(np.arange(days), shops),
        "sales": rng.gamma(2, 10, shops * days),
        "price": rng.uniform(1, 5, shops * days),
    }
    pd.DataFrame(columns).to_parquet(folder / "sales.parquet")


@case("PyTorch Forecasting `TimeSeriesDataSet`", write_sales)
def time_series(folder, **workers):
    import pandas as pd
    from pytorch_forecasting import TimeSeriesDataSet

    dataset = TimeSeriesDataSet(
        pd.read_parquet(folder / "sales.parquet"),
        time_idx="day",
        target="sales",
        group_ids=["shop"],
        max_encoder_length=24,
        max_prediction_length=6,
        static_categoricals=["shop"],
        time_varying_known_reals=["price"],
        time_varying_unknown_reals=["sales"],
    )
    return dataset.to_dataloader(batch_size=64, shuffle=False, sampler=part_of(dataset, 2_000), **workers)


def write_listings(folder, rng):
    import pandas as pd

    rows = 200_000
    columns = {f"x{i}": rng.normal(size=rows) for i in range(24)}
    columns |= {"town": rng.choice(WORDS[:200], rows), "title": sentences(rng, rows, 12)}
    pd.DataFrame(columns | {"price": rng.gamma(2, 10, rows)}).to_parquet(folder / "listings.parquet")


@case("PyTorch Frame `Dataset`, over pandas", write_listings)
def pytorch_frame(folder, **workers):
    import pandas as pd
    from torch_frame import categorical, numerical
    from torch_frame.data import DataLoader, Dataset

    frame = pd.read_parquet(folder / "listings.parquet")
    # Its statistics take ten microseconds a cell, so the model gets only a few of the columns.
    kinds = {"x0": numerical, "town": categorical, "price": numerical}
    return DataLoader(Dataset(frame, kinds, target_col="price"), batch_size=512, shuffle=True, **workers)


class FrameRows:
    def __init__(self, frame):
        self.frame = frame

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, index):
        row = self.frame.iloc[index]
        return row["title"], row["town"], row["price"]


@case("pandas `DataFrame`, read with `iloc`", write_listings, is_wrapper=True)
def pandas_rows(folder, **workers):
    import pandas as pd
    from torch.utils.data import DataLoader

    dataset = FrameRows(pd.read_parquet(folder / "listings.parquet"))
    return DataLoader(dataset, 128, sampler=part_of(dataset, 15_000), **workers)


@case("polars `PolarsDataset`", write_listings)
def polars_tensors(folder, **workers):
    import polars as pl
    from torch.utils.data import DataLoader

    dataset = (
        pl.read_parquet(folder / "listings.parquet").drop("town", "title").to_torch("dataset", label="price")
    )
    # An epoch must outlast the second after which polars frees what it has read, or workers inherit that.
    return DataLoader(dataset, 256, sampler=part_of(dataset, 240_000), **workers)

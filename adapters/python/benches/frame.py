"""Times training from a frame against training from its CSV, and checks that both give one model.

Run it with a release wheel, pandas and Polars installed. It fails if a frame is the slower.
"""

import argparse
import pathlib
import statistics
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import oarlock


def click_log(rows: int) -> pl.DataFrame:
    """Shaped like Criteo's: 13 counts and 26 ids, half of them text and half integers."""
    random = np.random.default_rng(1)
    counts = {f"count_{place}": random.geometric(0.02, rows) for place in range(13)}
    ids = {f"id_{place}": random.zipf(1.2, rows) % 10 ** (2 + place % 5) * 2654435761 % 2**32 for place in range(26)}
    clicks = random.random(rows) < np.where(ids["id_0"] % 3 == 0, 0.4, 0.1)
    frame = pl.DataFrame({"click": clicks.astype(np.int8)} | counts | ids)
    return frame.with_columns(pl.format("v{}", name).alias(name) for name in list(ids)[::2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the log")
    parser.add_argument("--model", default="lr", help="reading counts for most with the cheapest model")
    parser.add_argument("--threads", type=int, help="threads that train")
    parser.add_argument("--repeats", type=int, default=5, help="runs from each source, in turn")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        log, csv = click_log(arguments.rows), pathlib.Path(folder, "log.csv")
        log.write_csv(csv)
        sources = {"CSV": csv, "pandas": pd.read_csv(csv), "Polars": log, "PyArrow": pa.table(log.to_arrow())}
        seconds: dict[str, list[float]] = {name: [] for name in sources}
        digests = set()
        for _ in range(arguments.repeats):
            for name, data in sources.items():
                start = time.perf_counter()
                model = oarlock.train(data, model=arguments.model, threads=arguments.threads, progress=False)
                seconds[name].append(time.perf_counter() - start)
                digests.add(model.digest)
                del model

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"{'from':8} {'median s':>9} {'least s':>9} {'rows/s':>11} {'over CSV':>9}")
    for name, median in medians.items():
        rate, gain = arguments.rows / median, medians["CSV"] / median
        print(f"{name:8} {median:9.3f} {min(seconds[name]):9.3f} {rate:11,.0f} {gain:8.2f}x")
    if len(digests) > 1:
        sys.exit("the models differ")
    if max(medians.values()) > medians["CSV"]:
        sys.exit("a frame was slower than its CSV")


if __name__ == "__main__":
    main()

"""Reading and scoring files, against pandas."""

import gzip
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.footprint import alone, extra_mb, status_mb
from benchmarks.measure import duration, heading, race, row, times
from benchmarks.serving import our_service, paced_p99
from svm_service.dataset.dataset import dataset_in
from svm_service.dataset.encoding import encode, fit_encoder
from svm_service.dataset.loaded import LoadedTable
from svm_service.limits import MB, TableLimits
from svm_service.schemas.options import TrainOptions
from svm_service.tables.formats import open_table
from tests import datasets
from tests.service import as_csv
from tests.tabular import fit


def numbers(rows, columns=20):
    X, y = datasets.synthetic(rows, columns)
    return pd.DataFrame(X.round(4)).add_prefix("v").assign(label=np.array(["no", "yes"])[y])


def read_and_encode(path):
    with path.open("rb") as file:
        data = dataset_in(LoadedTable(open_table(file, TrainOptions(), TableLimits())), TrainOptions(), TableLimits())
    rows = np.arange(data.loaded.rows)
    encode(data, fit_encoder(data, rows, None, TrainOptions(), TableLimits()), rows, TableLimits())


def read_case(path, how):
    ours = partial(read_and_encode, path)
    return extra_mb(ours), race(ours=ours, pandas=lambda: len(pd.read_csv(path, **how)))[0]


def reading():
    forms = {
        "UTF-8": (bytes, {}),
        "gzipped": (partial(gzip.compress, compresslevel=1), {"compression": "gzip"}),
        "UTF-16": (lambda text: text.decode().encode("utf-16"), {"encoding": "utf-16"}),
    }
    heading("Rows of 20 numbers", "Read and encode", "`pandas.read_csv`", "Ratio", "Peak memory")
    for rows in (100_000, 1_000_000):
        text = as_csv(numbers(rows))
        for name, (save, how) in forms.items():
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "table")).write_bytes(save(text))
                extra, seconds = alone(read_case, path, how)
            ratio = times(seconds["ours"] / seconds["pandas"])
            row(
                f"{rows:,}, {name}",
                *map(duration, seconds.values()),
                ratio,
                f"{times(extra * MB / len(text))} the text",
            )
    lines = as_csv(numbers(5000, 300)).split(b"\n")
    dirty = b"\n".join([*lines[:3000], b"ERR," * 300 + b"yes", *lines[3001:]])
    seconds, _ = race(clean=partial(fit, b"\n".join(lines)), dirty=partial(fit, dirty))
    print(f"\n5,000 x 300: {duration(seconds['clean'])} clean, and {duration(seconds['dirty'])} with a row of `ERR`.")


def scoring():
    with our_service() as server, ThreadPoolExecutor(1) as pool:
        big, out = (server.folder.with_name(name) for name in ("big.csv", "out.csv"))
        big.write_bytes(as_csv(numbers(400_000, 24)))
        server.train(as_csv(numbers(2000, 24)), model="long")
        server.post("/predict?model=long", files={"file": as_csv(numbers(2000, 24))}).raise_for_status()

        def ask(path):
            subprocess.run(
                ["curl", "-sf", f"{server.url}{path}?model=long", "-o", out, "-F", f"file=@{big}"], check=True
            )

        def with_pandas():
            pd.read_csv(big).to_csv(out, index=False)

        before = status_mb("VmRSS", server.process.pid)
        seconds, _ = race(9, 200, pandas=with_pandas, accuracy=partial(ask, "/accuracy"), ours=partial(ask, "/predict"))
        assert out.read_bytes().count(b"\n") == 400_001
        work = pool.submit(ask, "/predict")
        p99 = paced_p99(server, lambda _: work.done())
        extra = status_mb("VmHWM", server.process.pid) - before
        heading("400,000 x 24", "pandas", "Speed-up", "`POST /accuracy`", "Extra memory", "p99 of others meanwhile")
        timing = duration(seconds["pandas"]), times(seconds["pandas"] / seconds["ours"]), duration(seconds["accuracy"])
        row(duration(seconds["ours"]), *timing, f"{extra:.0f} MB", duration(p99))
        print()
        heading("10 rows", "As CSV", "As JSON")
        for columns in (2500, 24_999):
            frame = numbers(40, columns)
            server.train(as_csv(frame), model="wide", calibrate=False)
            as_table = partial(server.post, "/predict?model=wide", files={"file": as_csv(frame[:10])})
            as_json = partial(server.predict, {"instances": frame[:10].to_dict("records")}, model="wide")
            seconds, replies = race(table=as_table, json=as_json)
            assert all(reply.is_success for reply in replies.values())
            row(f"{columns + 1:,} columns", *map(duration, seconds.values()))

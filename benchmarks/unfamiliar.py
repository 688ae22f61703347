"""How often `predict` calls images unfamiliar: those of a run's own test split, and those of other sets.

python benchmarks/unfamiliar.py DATASET...

The flag needs no network, so nothing is trained. Each set's images are mapped and resized as its runs would on a CPU.
"""

import sys
import time

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import Preprocessing
from detect.config import make_config
from detect.run.familiarity import Familiar, appearances, learn_familiar
from detect.training.sizes import choose_size

FEW_PATIENTS = (6, 12, 25)
DRAWS = 20
TINY = 50  # images. All of so small a set are shown to the other sets' models
END_SLICES = 2


def model_of(dataset):
    config = make_config(dataset.settings)
    preprocessing = Preprocessing.choose(config, dataset.images, config.size or choose_size(dataset, gpu=False)[0])
    return preprocessing, learn_familiar(dataset, preprocessing)


def flags(dataset, models):
    """A row for each image and model, with the seconds that the flag took."""
    rows = dataset.images.index if len(dataset.images) < TINY else dataset.rows("test")
    found = []
    for row, frame in dataset.frames(rows.tolist()):
        for name, (preprocessing, familiar) in models.items():
            if name != dataset.path.name or dataset.images["split"][row] == "test":
                pixels = preprocessing(frame)
                placement = preprocessing.placement(frame.size, frame.header.turn)
                started = time.thread_time()
                flagged = familiar.columns(pixels, placement, slices=1)["unfamiliar"]
                found.append((name, dataset.path.name, row, flagged, time.thread_time() - started))
    return pd.DataFrame(found, columns=["trained on", "images of", "row", "flagged", "seconds"])


def with_few_patients(dataset, preprocessing, random):
    """The share of its own test images that is flagged, by the number of patients trained on."""
    rows = dataset.rows("train", "val")
    patients = dataset.images["cluster"].iloc[rows]
    seen = appearances(dataset, preprocessing, rows)
    test = appearances(dataset, preprocessing, dataset.rows("test"))

    def share(count):
        chosen = patients.isin(random.choice(patients.unique(), count, replace=False)).to_numpy()
        return (Familiar.fit(seen[chosen], patients[chosen]).distances(test) > 1).mean()

    counts = [count for count in FEW_PATIENTS if count < patients.nunique()]
    return {f"{count} patients": 100 * np.mean([share(count) for _ in range(DRAWS)]) for count in counts}


def at_the_ends(dataset):
    """Rows of the first and last slices of long series, by their files' numbers."""
    numbers = dataset.images["image_id"].str.extract(r"(\d+)\D*$")[0].astype(float)
    by_patient = numbers.groupby(dataset.images["group"])
    outermost = np.minimum(by_patient.rank(), by_patient.rank(ascending=False)) <= END_SLICES
    return numbers.index[outermost & (by_patient.transform("size") > 10 * END_SLICES)]


def main(*paths):
    datasets = {dataset.path.name: dataset for dataset in map(Dataset.load, paths)}
    models = {name: model_of(dataset) for name, dataset in datasets.items()}
    table = pd.concat([flags(dataset, models) for dataset in datasets.values()])
    matrix = 100 * table.pivot_table("flagged", "trained on", "images of", sort=False)
    print(f"\nUnfamiliar, in % of test images\n{matrix[matrix.index].round(1).to_string()}")

    random = np.random.default_rng(0)
    rows = {}
    for name, own in table[table["trained on"] == table["images of"]].groupby("trained on", sort=False):
        ends = own["flagged"][own["row"].isin(at_the_ends(datasets[name]))]
        rows[name] = {
            "own test": f"{own['flagged'].sum()} of {len(own)}",
            "end slices": f"{ends.sum()} of {len(ends)}",
            "ms an image": 1000 * table["seconds"][table["trained on"] == name].median(),
            **with_few_patients(datasets[name], models[name][0], random),
        }
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

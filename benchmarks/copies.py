"""Both errors of the search for copies: planted copies that it misses, and different patients that it ties.

python benchmarks/copies.py DATA [PICTURES]

DATA holds the public sets of docs/benchmarks.md. The pairs that each set already has are drawn into the folder
PICTURES, side by side, since only a person can say whether they are copies.
"""

import io
import re
import sys
import tempfile
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageOps

from data_tools.dataset.clusters import tie_groups
from data_tools.dataset.copies import find_copies
from data_tools.dataset.signatures import Signatures
from data_tools.parallel import map_on_all_cores
from data_tools.phantom import draw_phantom
from data_tools.pixels.fingerprint import SIGNATURE, Content, grey_views, pixel_hash, sketch
from data_tools.pixels.frame import plain_frame
from data_tools.pixels.read import read_frames

# Each set's files, and the part of their paths that names the patient.
SETS = {
    "head-ct": ("images/*.jpg", r"/(\d+)_\d+\.jpg"),
    "ct-ich": ("Patients_CT/*/brain/*[0-9].jpg", r"/(\d+)/brain"),
    "fracatlas": ("images/*.jpg", r"(IMG\d+)"),
    "chest-xray": ("*/*/*.jpeg", r"(person\d+_[a-z]+|(?:NORMAL2-)?IM-\d+)"),
    "fundus": ("*/*.jpg", r"(\w+)\.jpg"),
    "traffic-signs": ("*/*.ppm", r"(\d+/\d+)_\d+\.ppm"),
    "phantom": ("train_images/*/*.dcm", r"([\d.]+)/\d+\.dcm"),
}
PLANTED = 100  # of each kind in each set, each of another image
SMALL = 80  # pixels on the longer side, at which each set is searched a second time
SIDE = 128  # of a picture


def jpeg(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def scaled(image, factor):
    return image.resize((round(image.width * factor), round(image.height * factor)), Image.BILINEAR)


CHANGES = {
    "JPEG 90": lambda image: jpeg(image.convert("RGB"), 90),
    "JPEG 50": lambda image: jpeg(image, 50),
    "half size": lambda image: scaled(image, 0.5),
    "stretched": lambda image: jpeg(image.resize((416, 416)), 75),
    "mirrored": lambda image: jpeg(ImageOps.mirror(image), 90),
    "turned": lambda image: jpeg(image.rotate(90, expand=True), 90),
    "contrast": lambda image: jpeg(ImageEnhance.Contrast(ImageEnhance.Brightness(image).enhance(1.2)).enhance(0.8), 90),
    "JPEG 30": lambda image: jpeg(image, 30),
    "half, JPEG 75": lambda image: jpeg(scaled(image, 0.5), 75),
    "mirrored, 0.75, JPEG 60": lambda image: jpeg(scaled(ImageOps.mirror(image), 0.75), 60),
    "mirrored, 0.6, JPEG 85": lambda image: jpeg(scaled(ImageOps.mirror(image), 0.6), 85),
}


def picture(frame):
    """As 8 bits. A scan is exported with its whole range of values."""
    pixels = frame.pixels.squeeze()
    if pixels.dtype != np.uint8:
        pixels = cv2.normalize(pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return Image.fromarray(pixels)


def original(path, side=None):
    frame = next(read_frames(Path(path)))
    if not side:
        return frame
    image = picture(frame)
    image.thumbnail((side, side), Image.LANCZOS)
    return plain_frame(np.asarray(image))


def changed(frame, change):
    return plain_frame(np.asarray(CHANGES[change](picture(frame)))) if change else frame


def described(side, changes, path):
    frame = original(path, side)
    rows = []
    for change in changes:
        made = changed(frame, change)
        names = {"image_id": f"{path} {change}".strip(), "path": str(path), "change": change}
        rows.append(names | {"pixel_hash": pixel_hash(made), "sketch": sketch(made), "status": "negative", "label": ""})
    return rows


def table(paths, side, changes):
    return pd.DataFrame([row for rows in map_on_all_cores(partial(described, side, changes), paths) for row in rows])


@lru_cache(2000)  # the search for each kind of copy looks at the same strangers again
def views(path, side, change):
    return grey_views(changed(original(path, side), change))


def clustered(images, side):
    def read(rows):
        wanted = images.iloc[rows].itertuples()
        return {image.Index: views(image.path, side, image.change) for image in wanted}

    pairs = find_copies(images, Signatures.of(images), read)
    return tie_groups(images, [], pairs).set_axis(images["image_id"]), pairs


def measure(name, folder, side, pictures):
    glob, pattern = SETS[name]
    paths = sorted(folder.glob(glob))
    images = table(paths, side, [""])
    images["group"] = [re.search(pattern, path.as_posix())[1] for path in paths]
    clusters, pairs = clustered(images, side)
    group_of = images.set_index("image_id")["group"]
    pairs = pairs[pairs["image_id"].map(group_of) != pairs["other_id"].map(group_of)]
    if pictures and len(pairs):
        draw_pairs(pictures / f"{name} {side or 'whole'}.png", pairs)
    content = np.frombuffer(b"".join(images["sketch"]), SIGNATURE)["content"].reshape(-1, 2).max(1)
    row = {
        "images": len(images),
        "flat %": round(100 * (content < Content.TEXTURED).mean()),
        "exact pairs": (pairs["kind"] == "exact").sum(),
        "near pairs": (pairs["kind"] == "near").sum(),
        "strangers tied": 0,
    }

    sources = images["image_id"].sample(PLANTED, random_state=0).tolist()
    copies = table(sources, side, list(CHANGES))
    for kind, added in copies.groupby("change", sort=False):
        after, _ = clustered(pd.concat([images, added.assign(group=added["image_id"])], ignore_index=True), side)
        row[kind] = round(100 * (after[added["image_id"]].to_numpy() == after[sources].to_numpy()).mean())
        # A planted copy that is tied to anyone but its source.
        truth = pd.concat([clusters, clusters[sources].set_axis(added["image_id"])])
        row["strangers tied"] += (truth.groupby(after).nunique() - 1).sum()
    return row


def draw_pairs(path, pairs):
    def tile(name):
        return np.asarray(picture(original(name)).convert("L").resize((SIDE, SIDE)))

    near_first = pairs.sort_values("kind", ascending=False, kind="stable")
    tiles = [np.vstack([tile(pair.image_id), tile(pair.other_id)]) for pair in near_first.itertuples()]
    across = 16
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
    sheet = np.vstack([np.hstack(tiles[start : start + across]) for start in range(0, len(tiles), across)])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(sheet).save(path)


if __name__ == "__main__":
    data = Path(sys.argv[1])
    pictures = Path(sys.argv[2]) if len(sys.argv) > 2 else None
    print("Near and exact pairs are those between patients before any is planted; then the % of planted copies found.")
    with tempfile.TemporaryDirectory() as phantom:
        draw_phantom(Path(phantom), patients=400)
        folders = {name: data / name for name in SETS} | {"phantom": Path(phantom)}
        for side in (None, SMALL):
            rows = {name: measure(name, folder, side, pictures) for name, folder in folders.items()}
            print(f"At most {side} pixels" if side else "As they are")
            print(pd.DataFrame(rows).T.to_string(), flush=True)

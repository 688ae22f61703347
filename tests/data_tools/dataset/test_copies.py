import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, dicom, frame_of, noise, save, tabulated
from PIL import Image, ImageEnhance, ImageOps

from data_tools.dataset.copies import find_copies
from data_tools.dataset.nearest import nearest
from data_tools.dataset.second_look import copies_in
from data_tools.dataset.signatures import Signatures
from data_tools.phantom import draw_phantom
from data_tools.pixels.fingerprint import SIGNATURE, grey_views, pixel_hash, sketch
from data_tools.pixels.frame import Frame, plain_frame
from data_tools.pixels.read import read_frames


def tissue(seed):
    """Texture at every scale, inside an oval that all such images share."""
    layers = [cv2.resize(noise(seed + side, (side, side)), (160, 128)) / 3 for side in (8, 30, 90)]
    return (sum(layers) * cv2.ellipse(np.zeros((128, 160)), (80, 64), (70, 56), 0, 0, 360, 1, -1)).astype(np.uint8)


def pairs_among(frames, groups=None):
    images = pd.DataFrame({"pixel_hash": map(pixel_hash, frames), "sketch": map(sketch, frames)})
    images = images.assign(image_id=images.index.astype(str), status="negative", label="")
    images["group"] = images["image_id"] if groups is None else groups
    found = find_copies(images, Signatures.of(images), lambda rows: {row: grey_views(frames[row]) for row in rows})
    return {(int(one), int(other)) for one, other in zip(found["image_id"], found["other_id"], strict=True)}


def tied(built):
    clusters = built.dataset.images.groupby("cluster")["image_id"].agg(set)
    return [members for members in clusters if len(members) > 1]


def as_jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", np.asarray(image), [cv2.IMWRITE_JPEG_QUALITY, quality])[1], -1)


CHANGES = {
    "jpeg": lambda image: as_jpeg(image, 50),
    "rgb": lambda image: as_jpeg(image.convert("RGB"), 90),
    "16 bits": lambda image: np.asarray(image).astype(np.uint16) * 257,
    "smaller": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "stretched": lambda image: as_jpeg(image.resize((200, 200)), 75),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "turned": lambda image: as_jpeg(image.rotate(90, expand=True), 75),
    "contrast": lambda image: ImageEnhance.Contrast(ImageEnhance.Brightness(image).enhance(1.2)).enhance(0.7),
    "negative": ImageOps.invert,
}


@pytest.mark.parametrize("make", [tissue, noise, lambda seed: noise(seed, (80, 64)) // 3 + 70])
def test_each_kind_of_copy_is_found_and_nothing_else(make):
    originals = [make(100 * seed) for seed in range(30)]
    copies = [change(Image.fromarray(pixels)) for pixels, change in zip(originals, CHANGES.values(), strict=False)]
    found = pairs_among([plain_frame(np.asarray(pixels)) for pixels in originals + copies])
    assert found == {(number, 30 + number) for number in range(len(CHANGES))}


def small_phantom(folder, patients):
    draw_phantom(folder, patients=patients, slices=2, size=64)
    files = sorted(folder.rglob("*.dcm"))
    exports = [cv2.normalize(frame_of(file).pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for file in files]
    return exports, [file.parent.name for file in files]


def degraded(pixels, factor, quality):
    image = ImageOps.mirror(Image.fromarray(pixels))
    return as_jpeg(ImageOps.scale(image, factor, Image.BILINEAR), quality)


@pytest.mark.parametrize(("factor", "quality"), [(1, 50), (0.75, 60), (0.5, 85)])
def test_small_mirrored_resized_and_lossy_copies_are_found_among_lookalikes(tmp_path, factor, quality):
    originals, patients = small_phantom(tmp_path, patients=40)
    copies = [degraded(pixels, factor, quality) for pixels in originals[::2]]
    found = pairs_among([*map(plain_frame, originals + copies)], groups=patients + [f"copy {n}" for n in range(40)])
    assert found == {(2 * number, 80 + number) for number in range(40)}


def test_prepare_decodes_doubtful_pairs_again(tmp_path):
    originals, _ = small_phantom(tmp_path / "phantom", patients=12)
    for number, pixels in enumerate(originals[::2]):
        save(tmp_path / f"images/ill/{number}.png", pixels)
    save(tmp_path / "images/normal/copy.png", degraded(originals[6], 0.75, 60))
    assert tied(tabulated(tmp_path / "images")) == [{"ill/3.png", "normal/copy.png"}]


def test_grainy_images_are_found_when_shrunk():
    originals = [noise(seed) for seed in range(30)]
    copies = [degraded(pixels, 0.6, 95) for pixels in originals[:10]]
    assert pairs_among([*map(plain_frame, originals + copies)]) == {(number, 30 + number) for number in range(10)}


def test_the_same_square_on_faint_noise_of_its_own_is_no_copy():
    pictures = np.random.default_rng(0).normal(60, 3, (12, 96, 96))
    for number, pixels in enumerate(pictures):
        corner = 10 + 8 * (number // 2)
        pixels[20:44, corner : corner + 24] += 150
    assert not pairs_among([*map(plain_frame, pictures.astype(np.uint8))])


def test_the_second_look_gives_up_on_a_crowd_without_copies():
    pairs = pd.DataFrame({"one": range(1000), "other": range(1000, 2000), "distance_ratio": 0.5, "lookalikes": 0.9})
    asked = []

    def read(rows):
        asked.extend(rows)
        return {row: [noise(row).astype(np.float32)] for row in rows}

    assert copies_in(pairs.assign(copy=False, likeness=0), np.zeros(2000, SIGNATURE), np.arange(2000), read).empty
    assert len(asked) == 2 * 256


def test_many_copies_of_one_image_form_one_cluster(tmp_path):
    for name, pixels in [("png", tissue(0)), ("bmp", as_jpeg(tissue(0), 50))]:
        for turn in range(4):
            save(tmp_path / f"ill/{turn}.{name}", np.rot90(pixels, turn))
            save(tmp_path / f"ill/m{turn}.{name}", np.rot90(pixels.T, turn))
    save(tmp_path / "normal/other.png", tissue(500))
    assert [len(members) for members in tied(tabulated(tmp_path))] == [16]


def test_a_copy_is_found_among_the_neighbours_of_its_slice():
    series = [np.uint8(0.9 * tissue(0) + 0.1 * tissue(100 * seed)) for seed in range(1, 40)]
    frames = [plain_frame(pixels) for pixels in [*series, as_jpeg(series[17], 85)]]
    assert pairs_among(frames, groups=["a"] * 39 + ["b"]) == {(17, 39)}


@pytest.mark.parametrize("size", [64, 128])
def test_phantom_patients_stay_apart_and_their_exports_are_found(tmp_path, size):
    draw_phantom(tmp_path, patients=30, slices=3, size=size)
    files = sorted(tmp_path.rglob("*.dcm"))
    frames = [frame for file in files for frame in read_frames(file)]
    export = cv2.normalize(frames[40].pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    frames.append(plain_frame(as_jpeg(export[:, ::-1].copy(), 90)))
    assert pairs_among(frames, groups=[file.parent.name for file in files] + ["export"]) == {(40, 90)}


def test_a_dicom_exported_through_its_window_is_a_copy(tmp_path):
    for number in range(6):
        values = np.where(tissue(100 * number) > 0, tissue(100 * number) * 0.4, -1000)
        cv2.ellipse(values, (80, 64), (70, 56), 0, 0, 360, 1200, 6)
        values += np.random.default_rng(number).normal(0, 4, values.shape)
        dicom(tmp_path / f"ill/{number}.dcm", values.astype(np.int16), Modality="CT", WindowCenter=40, WindowWidth=80)
    save(tmp_path / "normal/export.png", (values.clip(0, 80) * 255 / 80).astype(np.uint8))
    assert tied(tabulated(tmp_path)) == [{"ill/5.dcm", "normal/export.png"}]


@pytest.mark.parametrize("quality", [None, 75])
@pytest.mark.parametrize("slope", [0, 1])
def test_flat_pictures_that_differ_in_a_small_square_are_no_copies(quality, slope):
    frames = []
    for number in range(20):
        pixels = np.tile(40 + slope * np.arange(96, dtype=np.uint8), (64, 1))
        cv2.circle(pixels, (48, 32), 25, 160, -1)
        pixels[28:32, 30 + number : 34 + number] = 255
        frames.append(plain_frame(as_jpeg(pixels, quality) if quality else pixels))
    assert not pairs_among([*frames])
    assert pairs_among([frames[0], frames[1], frames[0]]) == {(0, 2)}


def test_blank_and_nearly_blank_images_tie_nobody():
    marked = np.zeros((128, 128), np.uint8)
    marked[4:10, 4:20] = noise(0, (16, 6))
    assert not pairs_among([plain_frame(pixels) for pixels in [marked, marked, marked.T, marked * 0, marked * 0]])


@pytest.mark.parametrize(("units", "patients"), [("hounsfield", 4), ("deep", 30)])
def test_slices_of_air_with_the_same_head_rest_tie_nobody(units, patients):
    rest = np.full((256, 256), -1000, np.float32)
    for radius, thickness, value in [(100, 20, -920), (110, 2, 200), (90, 2, 100)]:
        cv2.ellipse(rest, (128, 128), (radius, radius), 0, 0, 180, value, thickness)
    slices = rest + np.random.default_rng(0).normal(0, 2, (patients, 256, 256))
    assert not pairs_among([Frame(pixels[..., None], units) for pixels in slices])


def test_patients_with_the_same_bright_square_stay_apart(tmp_path):
    folder = blobs(tmp_path, patients=60, slices=3)
    assert tabulated(folder / "images", folder / "labels.csv").duplicates.empty


def test_roboflow_names_tie_augmented_copies(tmp_path):
    for number in range(12):
        save(tmp_path / ("ill", "normal")[number % 4 // 2] / f"x{number // 2}_jpg.rf.{number:032x}.jpg", noise(number))
    built = tabulated(tmp_path)
    assert built.duplicates["kind"].tolist() == ["augmented"] * 6
    assert [len({name.split(".rf.")[0] for name in members}) for members in tied(built)] == [1] * 6


def test_the_search_finds_planted_neighbours_and_survives_a_crowd_of_equal_points():
    random = np.random.default_rng(0)
    points = np.vstack([random.normal(size=(3000, 50)), np.zeros((1000, 50))]).astype(np.float32)
    points[1500:3000] = points[:1500] + random.normal(0, 0.1, (1500, 50))
    neighbours = nearest(points, [np.arange(4000)])
    assert (neighbours[:1500, 0] == np.arange(1500, 3000)).mean() > 0.995
    assert (neighbours[3000:] >= 3000).all()
    assert (nearest(points[:5], [np.zeros(5)]) == -1).all()


def test_exact_and_near_duplicates_with_conflicting_labels(tmp_path):
    for number in range(30):
        smooth = np.asarray(Image.fromarray(noise(number, (8, 8))).resize((96, 96), Image.BICUBIC))
        save(tmp_path / "normal" / f"{number}.png", smooth)
    original = Image.open(tmp_path / "normal/3.png")
    save(tmp_path / "ill/copy.bmp", np.asarray(original.convert("RGB")))
    save(tmp_path / "normal/small.jpg", np.asarray(Image.open(tmp_path / "normal/7.png").resize((64, 64))), quality=80)
    assert tabulated(tmp_path).duplicates.to_numpy().tolist() == [
        ["ill/copy.bmp", "normal/3.png", "exact", True], ["normal/7.png", "normal/small.jpg", "near", False],
    ]  # fmt: skip

"""All the label files and masks that there are, read before any image is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from data_tools.catalogue.files import list_files
from data_tools.catalogue.masks import find_masks, is_rendering
from data_tools.errors import UserError, some
from data_tools.labels.clinical.documents import holds_regions
from data_tools.labels.folders import FOLDERS
from data_tools.labels.formats import FORMATS
from data_tools.labels.formats.table import TABLE
from data_tools.labels.inputs import COMPANIONS, Inputs, is_document
from data_tools.labels.label_file import Context, LabelFile
from data_tools.labels.masks.pairing import pair_masks
from data_tools.labels.masks.read import MASKS, read_masks
from data_tools.labels.read import place_of, read_file, read_files, unrecognised, without_own_folders
from data_tools.labels.source import DRAWN, EXTRA, Source, State
from data_tools.pixels.read import EXTENSION
from data_tools.tables import simplify

_LOCK = "~$"
_RESULTS = ("images.csv", "boxes.csv")  # side by side, they mark a dataset or predictions of ours


@dataclass
class Gathered:
    sources: list[Source] = field(default_factory=list)
    passed_over: list[LabelFile] = field(default_factory=list)  # in no format that is read


def gather(inputs: Inputs, context: Context) -> Gathered:
    wanted = context.settings.label_format
    names = list(dict.fromkeys([*(kind.name for kind in FORMATS), MASKS, FOLDERS]))
    if wanted not in (None, *names):
        raise UserError(f"label_format={wanted}: no such format. Use one of {', '.join(names)}.")
    gathered = _search(inputs, context) if inputs.searched else _read_named(inputs, context)
    masks = {inputs.root / mask: images for mask, images in inputs.masks.items()}
    if not any(source.format == MASKS for source in gathered.sources):
        _add_masks(gathered.sources, inputs.root, masks, context, ask=inputs.searched)
    gathered.passed_over = [file for file in gathered.passed_over if file.path.name not in COMPANIONS]
    paths = [file.path for file in gathered.passed_over]
    context.notes.add("label files passed over", paths, "they are in no label format that is read")
    _refuse_unknown_columns(gathered.sources, context)
    return gathered


def _refuse_unknown_columns(sources: list[Source], context: Context) -> None:
    """A setting may be meant for any one of the tables. If it fits none, it is misspelled."""
    settings = context.settings
    known = set(map(simplify, context.columns))
    class_columns = [] if settings.challenge else settings.class_columns  # a recipe's, which a table may do without
    missing = [name for name in [*settings.columns.values(), *class_columns] if simplify(name) not in known]
    if missing and known and all(source.format in (TABLE.name, MASKS) for source in sources):
        raise UserError(
            f"No table has the column {some(missing)}, which a setting names. "
            f"The columns are {some(sorted(context.columns), 20)}."
        )


def _search(inputs: Inputs, context: Context) -> Gathered:
    """Under IMAGES, and in what `Inputs` found beside it."""
    beside = [f"../{path.name}" for path in inputs.labels if path.is_file()]
    documents = _candidates(inputs.root, [*inputs.documents, *beside], [inputs.splits], context)
    try:
        reading = read_files(inputs.root, documents, context)
    except UserError as error:
        advice = "If this file holds no labels, name those that do with --labels, or with --set label_format=NAME."
        raise UserError(f"{error} {advice}") from error
    gathered = Gathered(reading.sources, reading.unrecognised)
    for folder in filter(Path.is_dir, inputs.labels):
        _read_folder(gathered, folder, inputs, context)
    sources = [replace(source, found_in=inputs.root) for source in gathered.sources if _is_usable(source, context)]
    return Gathered(sources, gathered.passed_over)


def _is_usable(source: Source, context: Context) -> bool:
    """Of a file that nobody named."""
    rows = source.rows
    is_silent = (rows["state"] == State.SILENT).all()
    has_extras = any(name.startswith(EXTRA) for name in rows)
    if is_silent and not has_extras and (rows["name"] == "").all() and (rows["split"] != "").any():
        reason = "it lists splits: to use it, give it with --splits"
    elif source.absent_is_negative and not has_boxes(source):
        reason = "its text files are empty"
    else:
        return True
    context.notes.add("label files passed over", [source.path], reason)
    return False


def _read_named(inputs: Inputs, context: Context) -> Gathered:
    gathered = Gathered()
    if missing := [path for path in inputs.labels if not path.exists()]:
        raise UserError(f"{missing[0]}: no such file or folder. Check --labels.")
    pictures = {}
    for path in filter(Path.is_file, inputs.labels):
        if source := read_file(path, context):
            gathered.sources.append(source)
        else:
            pictures[path] = place_of(path.parent, context) + path.name
    if pictures:
        gathered.sources.append(read_masks(next(iter(pictures)).parent, pair_masks(pictures, context), context))
    for folder in filter(Path.is_dir, inputs.labels):
        before = len(gathered.sources)
        _read_folder(gathered, folder, inputs, context)
        holds_images = inputs.root.resolve().is_relative_to(folder.resolve())
        if len(gathered.sources) == before and not holds_images:
            odd = [file for file in gathered.passed_over if file.path.is_relative_to(folder)]
            raise (
                unrecognised(odd[0]) if odd else UserError(f"{folder}: holds no label files or masks. Check --labels.")
            )
    folders = [path.resolve() for path in inputs.labels if path.is_dir()]
    if not any(map(inputs.root.resolve().is_relative_to, folders)):
        named = {path.name for path in [*inputs.labels, inputs.splits] if path}
        others = [file for file in inputs.documents if file.rpartition("/")[2] not in named]
        context.notes.add("other files skipped", others, "not an image")
    return gathered


def _read_folder(gathered: Gathered, folder: Path, inputs: Inputs, context: Context) -> None:
    files = list_files(folder)
    root = inputs.root.resolve()
    holds_images = root.is_relative_to(folder.resolve())
    offered = [file for file in files if is_document(file) or holds_regions(folder / file)] if holds_images else files
    reading = read_files(folder, _candidates(folder, offered, [inputs.splits, *inputs.labels], context), context)
    if not holds_images:
        pictures = [file.path for file in reading.unrecognised if EXTENSION.search(file.path.name)]
    elif root != folder.resolve():
        inner = f"{root.relative_to(folder.resolve()).as_posix()}/"
        pictures = [folder / mask for mask in find_masks(folder, files) if not mask.startswith(inner)]
    else:
        pictures = []
    if pictures:
        place = place_of(folder, context)
        names = without_own_folders([place + path.relative_to(folder).as_posix() for path in pictures], context)
        masks = pair_masks(dict(zip(pictures, names, strict=True)), context)
        _add_masks(reading.sources, folder, masks, context, ask=False)
    gathered.sources += reading.sources
    gathered.passed_over += [file for file in reading.unrecognised if not EXTENSION.search(file.path.name)]


def _candidates(folder: Path, files: Sequence[str], taken: Sequence[Path | None], context: Context) -> list[str]:
    """Without the files that have another use, and those that hold predictions."""
    skipped = {path.resolve() for path in taken if path and path.is_file()}
    names = {path.name for path in skipped}
    listed = set(files)
    places = {file.removesuffix(_RESULTS[0]) for file in files if file.rpartition("/")[2] == _RESULTS[0]}
    ours = tuple(place for place in places if place and place + _RESULTS[1] in listed)
    kept = []
    for file in files:
        name = file.rpartition("/")[2]
        if file.startswith(ours) or "submission" in name.lower():
            context.notes.add("label files passed over", [folder / file], "they hold results, not labels")
        elif name.startswith(_LOCK):
            context.notes.add("other files skipped", [folder / file], "Excel keeps it while a workbook is open")
        elif name not in names or (folder / file).resolve() not in skipped:
            kept.append(file)
    return kept


def has_boxes(source: Source) -> bool:
    return bool(source.rows["state"].isin(DRAWN).any())


def _add_masks(sources: list[Source], folder: Path, masks: dict[Path, list[str]], context: Context, ask: bool) -> None:
    """Masks are labels unless there are boxes. With both, and no word from the user, there are two readings."""
    boxed = [source for source in sources if has_boxes(source)]
    wanted = context.settings.label_format
    renderings = {path: None for path, images in masks.items() if not images and is_rendering(path.name)}
    context.notes.add("other files skipped", renderings, "a tool drew it from an image")
    masks = {path: images for path, images in masks.items() if path not in renderings}
    if not masks:
        return
    if wanted == MASKS or wanted is None and not boxed:
        sources.append(read_masks(folder, masks, context))
    elif wanted is None and ask:
        raise UserError(
            f"{folder} has both boxes ({boxed[0].path}) and masks ({some(masks, 2)}). "
            f"Choose with --labels {boxed[0].path}, or with --set label_format=masks."
        )
    else:
        context.notes.add("masks skipped", masks, "other labels were chosen")

"""One reader for each format. A file goes to the first in FORMATS that recognises it."""

from data_tools.labels.formats.coco import COCO
from data_tools.labels.formats.cvat import CVAT
from data_tools.labels.formats.dicom_seg import DICOM_SEG
from data_tools.labels.formats.dicom_sr import DICOM_SR
from data_tools.labels.formats.headerless import HEADERLESS
from data_tools.labels.formats.label_studio import LABEL_STUDIO
from data_tools.labels.formats.labelme import LABELME
from data_tools.labels.formats.rtstruct import RTSTRUCT
from data_tools.labels.formats.table import TABLE
from data_tools.labels.formats.ultralytics import ULTRALYTICS
from data_tools.labels.formats.via import VIA
from data_tools.labels.formats.voc import VOC, VOC_SETS
from data_tools.labels.formats.yolo import YOLO

FORMATS = [
    COCO,
    VOC,
    CVAT,
    LABELME,
    YOLO,
    ULTRALYTICS,
    VOC_SETS,
    LABEL_STUDIO,
    VIA,
    DICOM_SEG,
    RTSTRUCT,
    DICOM_SR,
    HEADERLESS,
    TABLE,  # last, since other formats are tables too
]

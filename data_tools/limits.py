"""Input past these sizes is refused before it is decoded. docs/data.md lists them."""

MAX_PIXELS = 150_000_000  # in one image; a mammogram has about 25 million
MAX_FRAMES = 20_000  # in one file
MAX_VOXELS = 4_000_000_000  # in one file
MAX_CHANNELS = 16
MAX_CLASSES = 1000
MAX_LABEL_BYTES = 1 << 30
MAX_WORKBOOK_BYTES = 1 << 26  # compressed, and far slower to read than text
MAX_CONFIG_BYTES = 1 << 20

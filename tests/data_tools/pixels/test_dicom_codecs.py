import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from data_tools.pixels.dicom_codecs import stored_values

ENCODERS = {
    uid.JPEGLosslessSV1: lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda bits: imagecodecs.jpeg2k_encode(bits, 0, codecformat="j2k", bitspersample=12),
}


def compressed(syntax, signed, kept=1.0):
    low = -2048 if signed else 0
    values = np.random.default_rng(0).integers(low, low + 4096, (2, 40, 48)).astype("i2" if signed else "u2")
    data = pydicom.Dataset()
    data.set_pixel_data(values, "MONOCHROME2", 12)
    data.file_meta.TransferSyntaxUID = syntax
    frames = [bytes(ENCODERS[syntax](frame.view("u2") & 0xFFF)) for frame in values]
    data.PixelData = encapsulate([frame[: round(kept * len(frame))] for frame in frames])
    return data, values


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("syntax", ENCODERS)
def test_twelve_bits_of_either_sign_come_back_exactly(syntax, signed):
    data, values = compressed(syntax, signed)
    np.testing.assert_array_equal(np.stack(list(stored_values(data, 2))), values, strict=True)


def test_a_frame_that_is_cut_short_is_not_filled_in():
    data, _ = compressed(uid.JPEGLosslessSV1, signed=False, kept=0.5)
    with pytest.raises(RuntimeError):
        next(stored_values(data, 2))

"""A pydicom decoding plugin on imagecodecs, for the compressions that Pillow lacks."""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_CODECS = {
    uid.JPEGExtended12Bit: "jpeg",
    uid.JPEGLossless: "jpeg",
    uid.JPEGLosslessSV1: "jpeg",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.JPEG2000: "jpeg2k",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
    uid.HTJ2K: "jpeg2k",
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))  # This and `is_available` are what pydicom asks for.


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    codec = _CODECS[runner.transfer_syntax]
    pixels = getattr(imagecodecs, f"{codec}_decode")(source)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if (
            runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT")
            or runner.transfer_syntax == uid.JPEGExtended12Bit
        ):
            runner.set_option("photometric_interpretation", "RGB")  # The codec has converted it.
    return bytes(pixels.tobytes())


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin("evae", (__name__, "decode_frame"))

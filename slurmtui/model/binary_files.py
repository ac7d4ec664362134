"""A few words on a file that is not text, from its first bytes."""

import re

from slurmtui.base.text import decode, printable

_SIGNATURES = (
    (0, b"\x89PNG\r\n", "PNG image"),
    (0, b"\xff\xd8\xff", "JPEG image"),
    (0, b"GIF8", "GIF image"),
    (0, b"II*\0", "TIFF image"),
    (0, b"%PDF-", "PDF document"),
    (0, b"\x93NUMPY", "NumPy array"),
    (0, b"\x89HDF\r\n", "HDF5 data"),
    (0, b"CDF\x01", "NetCDF data"),
    (0, b"CDF\x02", "NetCDF data"),
    (0, b"PAR1", "Parquet table"),
    (0, b"ARROW1", "Arrow table"),
    (0, b"SQLite format 3\0", "SQLite database"),
    (0, b"PK\x03\x04", "Zip archive"),
    (0, b"\x1f\x8b", "gzip-compressed data"),
    (0, b"\xfd7zXZ\0", "xz-compressed data"),
    (0, b"\x28\xb5\x2f\xfd", "zstd-compressed data"),
    (0, b"\x7fELF", "Linux program, library or core dump"),
    (4, b"ftyp", "MP4 video"),
    (257, b"ustar\0", "tar archive"),
    (257, b"ustar  \0", "tar archive"),
)
# Formats that have no signature, or are zip archives inside.
_BY_ENDING = {
    ".pt": "PyTorch checkpoint",
    ".pth": "PyTorch checkpoint",
    ".ckpt": "Checkpoint",
    ".npz": "NumPy arrays",
    ".pkl": "Python pickle",
    ".pickle": "Python pickle",
    ".safetensors": "Tensors in the safetensors format",
    ".xlsx": "Excel workbook",
}


def kind_by_signature(data: bytes) -> str | None:
    return next((kind for start, mark, kind in _SIGNATURES if data.startswith(mark, start)), None)


def describe_binary(ending: str, data: bytes) -> str:
    kind = kind_by_signature(data)
    if kind == "PNG image" and len(data) >= 24:
        return f"{kind}, {int.from_bytes(data[16:20])} × {int.from_bytes(data[20:24])} pixels"
    if kind == "NumPy array" and (
        header := re.search(rb"'descr': '[<>|]?(.*?)'.*?'shape': (\(.*?\))", data[:4096])
    ):
        return printable(f"{kind} of {decode(header[1])}, shape {decode(header[2])}")
    if kind in (None, "Zip archive"):
        return _BY_ENDING.get(ending) or kind or "Binary data"
    return kind

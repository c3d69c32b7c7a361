"""Write each compression framing and archive that a source can have."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile

import cramjam


def lz4_block(plain):
    packed = bytes(cramjam.lz4.compress_block(plain, store_size=False))
    return struct.pack("<8sBIII", b"LZ4Block", 0x26, len(packed), len(plain), 0) + packed


def snappy_stream(plain):
    packed = bytes(cramjam.snappy.compress_raw(plain))
    return b"\x82SNAPPY\0\0\0\0\1\0\0\0\1" + struct.pack(">I", len(packed)) + packed


FRAMINGS = {
    "zstd": lambda plain: bytes(cramjam.zstd.compress(plain)),
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lz4": lz4_block,
    "snappy": snappy_stream,
    "lzf": lambda plain: b"ZV\0" + struct.pack(">H", len(plain)) + plain,
}


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(**members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()

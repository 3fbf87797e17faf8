"""What a video file's own bytes say: whether it is whole, and why FFmpeg would not open it.

FFmpeg reads most cut files to their last whole frame and reports a normal end. A score of what is left would pass for
a score of the episode, so the lengths that the container declares are checked against the file here.
"""

import io
import struct
from typing import BinaryIO

from headway.errors import MediaError

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp")
_HEIF_BRANDS = (b"ftypavif", b"ftypavis", b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_LISTS = (b"ffconcat", b"#EXTM3U", b"file ", b"[playlist]", b"v=0")
_TS_SYNC = b"\x47"


def truncated(evidence: str) -> MediaError:
    return MediaError(
        f"The video is truncated: {evidence}. Wait until it has been written and closed, then send the whole file.",
        "truncated",
    )


def damaged(evidence: str) -> MediaError:
    return MediaError(f"The video is damaged: {evidence}. Send an intact copy, or re-encode it.", "damaged")


def check_whole(file: BinaryIO) -> None:
    """Refuses a file that is empty, lists other files, or ends before its container says it does."""
    length = file.seek(0, io.SEEK_END)
    head = _at(file, 0, 1024)
    if not length:
        raise MediaError("The video file is empty (0 bytes). Check the path, and that recording has ended.", "empty")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(_LISTS) or (head[:1] == b"<" and b"<MPD" in head):
        raise MediaError(
            "The file is a playlist that references other files, which are never opened. Send the video itself.",
            "references_other_files",
        )
    if head[4:12] in _HEIF_BRANDS:  # FFmpeg opens these as MP4, and gives one tile or the cover picture
        raise _not_a_video()
    if head[4:8] in _MP4_FIRST_BOXES:
        _check_mp4(file, length)
    elif head.startswith(_EBML):
        _check_matroska(file, length)
    elif head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        _check_avi(file, length)
    elif head.startswith(b"GIF8"):
        if not _at(file, max(0, length - 1024), 1024).rstrip(b"\0\r\n").endswith(b"\0;"):
            raise truncated("the GIF has no end marker")
    else:
        for first, stride in (0, 188), (4, 192), (0, 204):
            if head[first::stride].startswith(_TS_SYNC * 3) and length % stride:
                raise truncated("it ends inside an MPEG-TS packet")


def unreadable(file: BinaryIO) -> MediaError:
    """The error for a file that passed `check_whole` and that FFmpeg cannot open."""
    head = _at(file, 0, 12)
    if head[4:8] in _MP4_FIRST_BOXES or head.startswith((_EBML, b"GIF8")) or head[8:] == b"AVI ":
        return damaged("its header cannot be read")
    return _not_a_video()


def _not_a_video() -> MediaError:
    return MediaError(
        "The file is not a video in an accepted container: MP4, MOV, Matroska, WebM, AVI, MPEG-TS, GIF, or bare "
        "H.264 or HEVC. Convert it to one; arrays and images go in `frames`.",
        "not_a_video",
    )


def _at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _require(end: int, length: int) -> None:
    if end > length:
        raise truncated(f"it has {length:,} bytes, and its container declares at least {end:,}")


def _check_mp4(file: BinaryIO, length: int) -> None:
    position, kinds = 0, list[bytes]()
    while position + 8 <= length:
        size, kind, long_size = struct.unpack(">I4sQ", _at(file, position, 16).ljust(16, b"\xff"))
        size = {0: length - position, 1: long_size}.get(size, size)
        if size < 8:
            break
        position += size
        kinds.append(kind)
        if kind in (b"moov", b"moof", b"mdat"):  # cameras append trailers that are not boxes
            _require(position, length)
    if b"moov" not in kinds:
        raise truncated("its index (the moov box, which a recorder writes last) is missing")
    if kinds[-1] == b"moof":
        raise truncated("its last fragment has no data")


def _check_matroska(file: BinaryIO, length: int) -> None:
    """Walks every block: FFmpeg would skip a broken one, and the rest of its cluster, without an error."""
    position, end, sized = 0, length, False
    while position < end:
        header = _at(file, position, 16).ljust(16, b"\x80")
        id_bytes = 9 - header[0].bit_length()
        size_bytes = 9 - header[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            raise damaged(f"its Matroska structure breaks at byte {position:,}")
        unknown = 2 ** (7 * size_bytes) - 1
        kind, size = header[:id_bytes], int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown
        position += id_bytes + size_bytes
        stop = position if size == unknown else position + size
        if sized and stop > end:
            raise damaged(f"its Matroska structure breaks at byte {position:,}")
        _require(stop, length)
        if kind == _SEGMENT and size not in (0, unknown):
            end, sized = stop, True
        elif kind not in (_SEGMENT, _CLUSTER):
            position = stop


def _check_avi(file: BinaryIO, length: int) -> None:
    position = 0
    while (header := _at(file, position, 8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size == 0xFFFFFFFF:  # written to a pipe
            return
        _require(position + 8 + size, length)
        position += 8 + size + size % 2

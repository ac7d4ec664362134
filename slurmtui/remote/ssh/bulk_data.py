"""A short way in for channel data under AES-GCM.

asyncssh copies its whole input buffer twice for each packet and sets the cipher up anew, which makes a
download slower than scp on a fast link. Whatever is not plainly valid channel data is left unread, so
that asyncssh alone deals with every other message and every error.
"""

import struct
from typing import Any

from asyncssh.constants import MSG_CHANNEL_DATA
from asyncssh.encryption import GCMEncryption
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_LENGTH, _TAG = 4, 16
_WORTH_IT = 4096
# The padding's length, the kind of message, the channel, and the data's length.
_HEADING = struct.Struct(">BBII")


def take_bulk_data(connection: Any) -> bool:
    """Call it between packets. Returns whether the next one is large and has not all arrived."""
    encryption = connection._recv_encryption
    if type(encryption) is not GCMEncryption or not connection._auth_final:
        return False
    if connection._decompressor or not connection._kex_complete:
        return False
    cipher, buffer = encryption._cipher, memoryview(connection._inpbuf)
    decrypt, start = AESGCM(cipher._key).decrypt, 0
    try:
        while connection._transport and (body := start + _LENGTH) <= len(buffer):
            length = int.from_bytes(buffer[start:body])
            if not _WORTH_IT <= length <= connection._max_recv_pktlen:
                return False
            if (end := body + length + _TAG) > len(buffer):
                return True
            try:
                packet = decrypt(cipher._iv, buffer[body:end], buffer[start:body])
            except InvalidTag:
                return False
            padding, kind, number, size = _HEADING.unpack_from(packet)
            channel = connection._channels.get(number)
            if kind != MSG_CHANNEL_DATA or not padding or _HEADING.size + size + padding != length:
                return False
            if not channel or channel._recv_state != "open" or size > channel._recv_window:
                return False
            cipher._update_iv()
            connection._recv_seq = (connection._recv_seq + 1) & 0xFFFFFFFF
            start = end
            channel._accept_data(packet[_HEADING.size : -padding])
        return False
    finally:
        if start:
            # It is bytes before asyncssh 2.25, and then a bytearray.
            connection._inpbuf = type(connection._inpbuf)(buffer[start:])
        buffer.release()

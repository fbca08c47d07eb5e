"""A process of the user's own R, which answers requests over a connection within this machine.

R's standard input and output stay free for the user's code, and its crash is not ours.
"""

import os
import secrets
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.core.errors import InputError
from simstudy.user_functions import watching
from simstudy.user_functions.calling import ONE_THREAD
from simstudy.user_functions.r import serialization as r

SETTING = "SIMSTUDY_RSCRIPT"

_HERE = Path(__file__).parent
_SIZE = struct.Struct("=i")
_LOOK_SECONDS = 0.1
_GREETING_SECONDS = 30.0
_ENDING_SECONDS = 5.0
# With R's usual heap, collecting garbage makes lavaan's fits about 7% slower.
_ROOMY = {"R_NSIZE": "3000k"}
_FLAGS = {"w": os.O_WRONLY | os.O_TRUNC, "a": os.O_WRONLY}


class Ended(Exception):
    """R has crashed or quit."""


class Reply(NamedTuple):
    value: Any
    error: str | None
    warnings: list[str]


def rscript() -> str:
    """The path of the program that runs R."""
    named = os.environ.get(SETTING)
    if found := shutil.which(Path(named or "Rscript").expanduser()):
        return str(Path(found).absolute())
    if named:
        raise InputError(f"{SETTING} is {named}, which is no program; it is to name R's Rscript")
    raise InputError(
        f"R is needed, but Rscript is not on the PATH. Install R, or set {SETTING} to the path "
        "of its Rscript"
    )


class Session:
    def __init__(self, folder: str, is_quiet: bool = False) -> None:
        """Start R in `folder`, if this machine has that, so that its .Rprofile is read."""
        program, token = rscript(), secrets.token_hex(16)
        with watching.watched(None), socket.create_server(("127.0.0.1", 0)) as listener:
            address = {"SIMSTUDY_PORT": str(listener.getsockname()[1]), "SIMSTUDY_TOKEN": token}
            self._process = subprocess.Popen(
                [sys.executable, "-P", _HERE / "guard.py", program, _HERE / "server.R"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if is_quiet else None,
                cwd=folder if Path(folder).is_dir() else None,
                env=_ROOMY | os.environ | ONE_THREAD | address,
                # Ctrl-C is for us to act on, and is no crash of R.
                process_group=0,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            try:
                self._connection = self._accepted(listener, token.encode(), program)
            except BaseException:
                self._process.communicate(b"end")
                raise
        self._replies = self._connection.makefile("rb")
        self.is_open = True

    def _accepted(self, listener: socket.socket, token: bytes, program: str) -> socket.socket:
        """The first connection that gives the token, since any program on this machine can call."""
        listener.settimeout(_LOOK_SECONDS)
        while self._process.poll() is None:
            with suppress(OSError), ExitStack() as refusal:
                connection = refusal.enter_context(listener.accept()[0])
                connection.settimeout(_GREETING_SECONDS)
                with connection.makefile("rb") as greeting:
                    if secrets.compare_digest(greeting.read(len(token)), token):
                        connection.settimeout(None)
                        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                        refusal.pop_all()
                        return connection
        raise InputError(f"{program} could not start R (status {self._process.returncode})")

    def ask(self, function: str, *arguments: bytes) -> Reply:
        """Call a function of server.R. The files that R opens count as opened by this thread."""
        request = r.message(r.listed([r.texts([function]), r.listed(arguments)]))
        try:
            self._connection.sendall(_SIZE.pack(len(request)) + request)
            reply = self._received(*_SIZE.unpack(self._received(_SIZE.size)))
        except (ConnectionError, EOFError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_ENDING_SECONDS)
            self.close()
            raise Ended(f"R ended with status {self._process.returncode}") from None
        except BaseException:  # its reply would be taken for that of the next request
            self.close()
            raise
        value, error, warned, opened = r.read(reply).items
        if opened:
            for path, mode in zip(opened.get("names"), opened.items, strict=True):
                watching.opened_elsewhere(path, _FLAGS.get(mode[:1], os.O_RDONLY))
        return Reply(value, error and error.items[0], warned.items if warned else [])

    def _received(self, count: int) -> bytes:
        if len(content := self._replies.read(count)) < count:
            raise EOFError
        return content

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._replies.close()
            self._connection.close()
            self._process.communicate(b"end")

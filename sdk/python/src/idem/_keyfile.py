"""Keys that survive a crash."""

import hashlib
import os
import re
import secrets
import tempfile
from pathlib import Path


def derive_key(user: str, cart: str, attempt: int) -> str:
    """Return the key of one payment, from data that you already store.

    Raise `attempt` only after an outcome of FAILED: another card is then another payment.
    """
    parts = [part.encode() for part in ("idem-key-v1", user, cart)]
    data = b"".join(len(part).to_bytes(8, "big") + part for part in parts)
    return hashlib.sha256(data + attempt.to_bytes(8, "big")).hexdigest()


def new_key() -> str:
    """Return a random key. Store it before the first send."""
    return secrets.token_hex(16)


class KeyFile:
    """Keeps the random key of one payment on disk, until its answer is final.

    `key` is synced to disk before you get it, and processes that race get the same one. `resumed`
    tells that it was there before. A damaged file is a ValueError, and never a new key. The
    directory must exist, on a file system with hard links.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self.resumed = self._path.exists() or not self._create()
        # An editor may have added a BOM and blank lines.
        content = re.fullmatch(rb"(?:\xef\xbb\xbf)?\s*([!-~]{1,255})\s*", self._path.read_bytes())
        if content is None:
            raise ValueError(f"{path} holds no key: find out whether its payment was made before you delete it")
        self.key = content[1].decode()
        self._sync_directory()

    def remove(self) -> None:
        """Forget the key, once you have stored its final answer. The next KeyFile starts another payment."""
        self._path.unlink(missing_ok=True)
        self._sync_directory()

    def _create(self) -> bool:
        with tempfile.NamedTemporaryFile(dir=self._path.parent, prefix=".idem-key-") as draft:
            draft.write(new_key().encode() + b"\n")
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, self._path)  # A rename would replace the key of a process that won the race.
            except FileExistsError:
                return False
        return True

    def _sync_directory(self) -> None:
        if os.name != "nt":  # Windows can't.
            directory = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

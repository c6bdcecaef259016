"""A PEP 517 backend that needs only the standard library, so that the package builds offline."""

import base64
import hashlib
import io
import tarfile
import tomllib
import zipfile
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
STEM = f"{PROJECT['name'].replace('-', '_')}-{PROJECT['version']}"
SOURCES = sorted([*Path("src").rglob("*.py"), *Path("src").rglob("py.typed")])
METADATA = f"""\
Metadata-Version: 2.1
Name: {PROJECT["name"]}
Version: {PROJECT["version"]}
Summary: {PROJECT["description"]}
Requires-Python: {PROJECT["requires-python"]}
Description-Content-Type: text/markdown

""".encode() + Path(PROJECT["readme"]).read_bytes()
WHEEL = b"Wheel-Version: 1.0\nGenerator: idem\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# Every file is dated 1980, the earliest that a zip file can hold, so that builds are reproducible.
MODIFIED = 315619200


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    info, name = f"{STEM}.dist-info", f"{STEM}-py3-none-any.whl"
    files = {path.relative_to("src").as_posix(): path.read_bytes() for path in SOURCES}
    files |= {f"{info}/METADATA": METADATA, f"{info}/WHEEL": WHEEL}
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"{STEM}.tar.gz"
    paths = [*SOURCES, Path("pyproject.toml"), Path(PROJECT["readme"]), Path("tools/backend.py")]
    files = {path.as_posix(): path.read_bytes() for path in paths} | {"PKG-INFO": METADATA}
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(f"{STEM}/{path}")
            entry.size, entry.mtime = len(data), MODIFIED
            archive.addfile(entry, io.BytesIO(data))
    return name


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()

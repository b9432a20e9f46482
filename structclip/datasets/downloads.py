"""Download public datasets into the layouts that structclip reads."""

from __future__ import annotations

import json
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import gdown
import requests
from tqdm import tqdm

from structclip.credentials import redact_uri
from structclip.errors import StructclipError

_COCO = "http://images.cocodataset.org"
_SUGARCREPE = "https://raw.githubusercontent.com/RAIVNLab/sugar-crepe/0047054"
_SUGARCREPE_PLUS = "https://raw.githubusercontent.com/Sri-Harsha/scpp/c083bbf"
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent"
_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_DRIVE = "https://drive.google.com/uc?id="
_PLUS_SUBSETS = ("replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class RemoteFile:
    """One file of a public dataset."""

    name: str
    """The path in the dataset's directory and on a mirror. A zip is extracted there and then deleted."""
    url: str


_COCO_VAL = RemoteFile("val2017.zip", f"{_COCO}/zips/val2017.zip")
_COCO_ANNOTATIONS = RemoteFile("annotations_trainval2017.zip", f"{_COCO}/annotations/annotations_trainval2017.zip")
DATASETS = {
    "coco": (_COCO_ANNOTATIONS, _COCO_VAL, RemoteFile("train2017.zip", f"{_COCO}/zips/train2017.zip")),
    "coco-val": (_COCO_ANNOTATIONS, _COCO_VAL),
    "karpathy": (
        RemoteFile("caption_datasets.zip", f"{_KARPATHY}/caption_datasets.zip"),
        *(RemoteFile(name, f"{_COCO}/zips/{name}") for name in ("val2014.zip", "train2014.zip")),
    ),
    "flickr8k": tuple(
        RemoteFile(name, f"{_FLICKR8K}/{name}") for name in ("Flickr8k_text.zip", "Flickr8k_Dataset.zip")
    ),
    "sugarcrepe": (
        *(
            RemoteFile(f"data/{subset}.json", f"{_SUGARCREPE}/data/{subset}.json")
            for subset in ("add_att", "add_obj", *_PLUS_SUBSETS)
        ),
        *(RemoteFile(f"plus/{subset}.json", f"{_SUGARCREPE_PLUS}/data/{subset}.json") for subset in _PLUS_SUBSETS),
        _COCO_VAL,
    ),
    "aro": (
        RemoteFile("visual_genome_relation.json", f"{_DRIVE}1kX2iCHEv0CADL8dSO1nMdW-V0NqIAiP3"),
        RemoteFile("visual_genome_attribution.json", f"{_DRIVE}13tWvOrNOLHxl3Rm9cR3geAdHx2qR3-Tw"),
        RemoteFile("vgr_vga_images.zip", f"{_DRIVE}1qaPlrwhGNMrR3a11iopZUT_GPP_LrgP9"),
    ),
}


def download_dataset(name: str, parent_directory: Path, mirror: str | None = None, retries: int = 5) -> Path:
    """Download the dataset `name`, a key of DATASETS, to `parent_directory / name`, and return that directory.

    A second call resumes the download, and never replaces an existing file. `mirror` is a base URL that replaces the
    official ones, and `retries` is the number of retries for each file.
    """
    directory = parent_directory / name
    for remote in DATASETS[name]:
        marker_file = directory / ".downloaded" / remote.name
        is_zip = remote.name.endswith(".zip")
        if marker_file.exists() if is_zip else (directory / remote.name).exists():
            continue
        url = f"{mirror.rstrip('/')}/{name}/{remote.name}" if mirror else remote.url
        temporary_file = marker_file.with_name(f"{marker_file.name}.fetched")
        try:
            temporary_file.parent.mkdir(parents=True, exist_ok=True)
            _download_file(url, temporary_file, remote.name, retries)
            if is_zip:
                _extract_archive(temporary_file, directory)
                marker_file.touch()
                temporary_file.unlink()
            else:
                json.loads(temporary_file.read_bytes())
                _move_file(temporary_file, directory / remote.name)
        except (zipfile.BadZipFile, zlib.error, ValueError) as error:
            temporary_file.unlink(missing_ok=True)
            raise StructclipError(f"{remote.name} is corrupt ({error}): run the command again") from None
        except OSError as error:
            raise StructclipError(f"cannot write to {directory}: {error.strerror}") from None
    return directory


def _download_file(url: str, file: Path, name: str, retries: int) -> None:
    try:
        gdown.download(
            url,
            str(file),
            resume=True,
            retries=retries,
            timeout=_TIMEOUT_SECONDS,
            use_cookies=False,
            log_messages={"start": f"Downloading {name}\n", "output": ""},
        )
    except (gdown.DownloadError, requests.RequestException) as error:
        cause = " ".join(map(redact_uri, str(error).split())).partition(" The received bytes")[0].rstrip(".")
        raise StructclipError(
            f"cannot download {name} ({cause}): run the command again to resume, or use --mirror"
        ) from None


def _extract_archive(archive: Path, directory: Path) -> None:
    """Move each file into `directory` atomically. zipfile creates no links, and enforces each member's size."""
    staging_directory = archive.with_suffix(".unpacking")
    with zipfile.ZipFile(archive) as zip_file:
        for name in zip_file.namelist():
            if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
                raise zipfile.BadZipFile(f"{name!r} would be extracted outside the directory")
        missing_members = [
            member for member in zip_file.infolist() if not (member.is_dir() or (directory / member.filename).exists())
        ]
        required_bytes = sum(member.file_size for member in missing_members)
        if required_bytes > shutil.disk_usage(directory).free:
            raise StructclipError(
                f"extracting into {directory} needs {required_bytes / 1e9:.1f} GB: free some space, and run again"
            )
        for member in tqdm(missing_members, desc="Extracting", unit=" files"):
            _move_file(Path(zip_file.extract(member, staging_directory)), directory / member.filename)
    shutil.rmtree(staging_directory, ignore_errors=True)


def _move_file(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)

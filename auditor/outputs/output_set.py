"""The only code that replaces or deletes output files.

A file may be replaced only if the manifest lists its SHA-256 for the same command and model paths.
"""

import contextlib
import glob
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Self

from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.files import MANIFEST_SUFFIX, require_writable_parent, translate_write_errors
from auditor.core.hashing import compute_file_sha256
from auditor.outputs.manifest import Manifest, ManifestEntry, Owner, lock_manifest

type FileContent = bytes | Callable[[BinaryIO], object]
"""A file's bytes, or a function that streams them to a binary file."""
type _FileId = tuple[int, int]

_FIX = "Move or delete it, or choose another output path."


class OutputSet:
    """The files that one run writes into one directory, which replace its earlier result as a whole.

    Args:
        directory: It is created on the first write.
        owner: The command and its model paths.
        manifest_name: The manifest's file name in `directory`.
    """

    def __init__(self, directory: Path, owner: Owner, manifest_name: str = MANIFEST_SUFFIX) -> None:
        self.directory = directory
        self.owner = owner
        self.is_committed = False
        self._manifest_path = directory / manifest_name
        self._input_ids: set[_FileId] = set()
        self._reserved_names: list[str] = []

    @classmethod
    def for_directory(cls, directory: Path, command: str, model_paths: Sequence[Path]) -> Self:
        outputs = cls(directory, Owner.from_paths(command, model_paths, directory))
        outputs.add_inputs(model_paths)
        return outputs

    @classmethod
    def for_file(cls, path: Path, command: str, model_paths: Sequence[Path]) -> Self:
        """Each single file has its own manifest, because several users may write into its directory."""
        outputs = cls(
            path.parent, Owner.from_paths(command, model_paths, path.parent), f".{path.name}{MANIFEST_SUFFIX}"
        )
        outputs.add_inputs(model_paths)
        return outputs

    def add_inputs(self, arguments: Iterable[object]) -> None:
        """Protect the run's input files and directories. Arguments that are not paths are ignored."""
        paths = (Path(argument) for argument in arguments if isinstance(argument, str | os.PathLike))
        self._input_ids.update(filter(None, map(_read_file_id, paths)))

    def reserve(self, *names: str) -> None:
        """Check before long work that the earlier result and the files called `names` may be replaced.

        Raises:
            DataError: If a file is not an unmodified output of this owner, or its directory is not writable.
            ParameterError: If a file is an input of this run.
        """
        self._reserved_names += names
        with translate_write_errors(self.directory), lock_manifest(self._manifest_path) as manifest:
            self._require_replaceable(manifest, [*self._reserved_names, *self._list_owned_names(manifest)])

    def commit(self, files: Mapping[str, FileContent], *, has_verdict: bool = False, is_partial: bool = False) -> None:
        """Replace the earlier result with `files`.

        Every file is written in full before the first earlier one is deleted, and every earlier one is deleted before
        the first new one appears. So a killed process leaves files of only one run, all listed in the manifest.

        Args:
            files: The contents by POSIX path relative to the directory. They appear in this order.
            has_verdict: Whether a policy passed or failed this result. See `withdraw`.
            is_partial: Keep the earlier files that `files` does not name.
        """
        with translate_write_errors(self.directory), contextlib.ExitStack() as stack:
            self.directory.mkdir(parents=True, exist_ok=True)
            manifest = stack.enter_context(lock_manifest(self._manifest_path, create=True))
            self._remove_temporary_files()
            stack.callback(self._remove_temporary_files)
            temporary_paths = {
                name: self._write_temporary_file(name, files[name], index) for index, name in enumerate(files)
            }
            new_entries = [
                ManifestEntry(name, compute_file_sha256(path), has_verdict, self.owner)
                for name, path in temporary_paths.items()
            ]
            old_names = [name for name in self._list_owned_names(manifest) if not is_partial or name in files]
            self._require_replaceable(manifest, [*files, *old_names], new_entries)
            replaced_names = {*files, *old_names}
            retained_entries = [entry for entry in manifest.entries if entry.name not in replaced_names]
            manifest.replace_entries([*manifest.entries, *new_entries])
            if len(replaced_names) > 1:  # a single file is replaced atomically
                self._remove_files(old_names)
            self._publish_files(temporary_paths)
            self.is_committed = True
            manifest.replace_entries([*retained_entries, *new_entries])

    def withdraw(self, is_needed_by: Callable[[str, str], bool] = lambda _name, _retained_name: False) -> None:
        """Delete this owner's earlier result if it has a verdict, so that a run that fails cannot leave a pass behind.

        Edited files and inputs stay. It needs no free disk space.

        Args:
            is_needed_by: Given two names, whether the first file must stay because the second does.
        """
        with translate_write_errors(self.directory), lock_manifest(self._manifest_path) as manifest:
            entries = [entry for entry in manifest.entries if entry.has_verdict and self.owner.is_same(entry.owner)]
            names = self._list_existing_names(entries)
            retained_names = set(names) - set(self._select_unmodified(entries))
            self._remove_files(
                name
                for name in names
                if name not in retained_names
                and not any(is_needed_by(name, retained_name) for retained_name in retained_names)
            )

    def set_aside(self, names: Collection[str], is_unlisted_output: Callable[[Path], bool]) -> None:
        """Rename files of another model's verdict to `NAME.HASH.stale`, where CI does not read them. Nothing is lost.

        Args:
            names: The files to rename, if they are unmodified outputs of this command.
            is_unlisted_output: Whether to rename a file that the manifest does not list.
        """
        with translate_write_errors(self.directory), lock_manifest(self._manifest_path) as manifest:
            for name in names:
                path = self.directory / name
                if not path.is_file() or path.is_symlink() or self._is_input(path):
                    continue
                entries = [entry for entry in manifest.entries if entry.name == name]
                verdicts = [
                    entry for entry in entries if entry.has_verdict and entry.owner.command == self.owner.command
                ]
                if self._select_unmodified(verdicts) if entries else is_unlisted_output(path):
                    stale_path = path.with_name(f"{path.name}.{compute_file_sha256(path)[:8]}.stale")
                    if not stale_path.exists() or stale_path.read_bytes() == path.read_bytes():
                        path.replace(stale_path)

    def find_entry(self, name: str) -> ManifestEntry | None:
        """Return the entry of a file if it is unmodified, whichever run wrote it."""
        with translate_write_errors(self.directory), lock_manifest(self._manifest_path) as manifest:
            entries = [entry for entry in manifest.entries if entry.name == name]
            return next((entry for entry in entries if entry.sha256 == self._compute_sha256(name)), None)

    def _require_replaceable(
        self, manifest: Manifest, names: Iterable[str], new_entries: Iterable[ManifestEntry] = ()
    ) -> None:
        """A file that already has its new content is accepted too, since nothing is lost."""
        entries_by_name: dict[str, list[ManifestEntry]] = {}
        for entry in (*manifest.entries, *new_entries):
            entries_by_name.setdefault(entry.name, []).append(entry)
        listed_names = {entry.name for entry in manifest.entries}
        for name in dict.fromkeys(names):
            path = self.directory / name
            require_writable_parent(path)
            if not os.path.lexists(path):
                continue
            if self._is_input(path):
                fix = f"Copy it elsewhere first, or pass another path in {format_parameter('out')}."
                raise ParameterError(path, "this is an input of the command, and the output would replace it", fix)
            sha256 = self._compute_sha256(name)
            owners = [entry.owner for entry in entries_by_name.get(name, ()) if entry.sha256 == sha256]
            if not any(map(self.owner.is_same, owners)):
                raise DataError(path, self._describe_conflict(owners, is_listed=name in listed_names), _FIX)

    def _describe_conflict(self, owners: Sequence[Owner], *, is_listed: bool) -> str:
        if not is_listed:
            return f"the path exists already, and {self._manifest_path.name} does not list it as an earlier output"
        if not owners:
            return "the file has been edited since it was written"
        if owners[0].command != self.owner.command:
            return f"the file is a result of `{owners[0].command}`, and this command is `{self.owner.command}`"
        return "the file is the result for another model path"

    def _list_owned_names(self, manifest: Manifest) -> list[str]:
        return self._list_existing_names([entry for entry in manifest.entries if self.owner.is_same(entry.owner)])

    def _list_existing_names(self, entries: Sequence[ManifestEntry]) -> list[str]:
        """In reverse order of writing. A manifest is untrusted, so paths that leave the directory are dropped."""
        directory = self.directory.resolve()
        names = dict.fromkeys(entry.name for entry in reversed(entries))
        return [
            name
            for name in names
            if os.path.lexists(path := self.directory / name) and path.parent.resolve().is_relative_to(directory)
        ]

    def _select_unmodified(self, entries: Iterable[ManifestEntry]) -> list[str]:
        return [
            entry.name
            for entry in entries
            if entry.sha256 == self._compute_sha256(entry.name) and not self._is_input(self.directory / entry.name)
        ]

    def _compute_sha256(self, name: str) -> str | None:
        path = self.directory / name
        return compute_file_sha256(path) if path.is_file() and not path.is_symlink() else None

    def _is_input(self, path: Path) -> bool:
        """An input directory protects its files only if it is below the output directory, which may be in DATA."""
        parents = [self.directory / parent for parent in Path(os.path.relpath(path, self.directory)).parents[:-1]]
        return not self._input_ids.isdisjoint(map(_read_file_id, (path, *parents)))

    def _write_temporary_file(self, name: str, content: FileContent, index: int) -> Path:
        path = self._manifest_path.with_name(f"{self._manifest_path.name}.{index}.part")
        with translate_write_errors(self.directory / name), path.open("xb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
        return path

    def _remove_temporary_files(self) -> None:
        """The lock is held, so any that exist are this run's or a killed run's."""
        for path in self.directory.glob(f"{glob.escape(self._manifest_path.name)}.[0-9]*.part"):
            path.unlink()

    def _publish_files(self, temporary_paths: Mapping[str, Path]) -> None:
        published_names = []
        try:
            for name, temporary_path in temporary_paths.items():
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                temporary_path.replace(self.directory / name)
                published_names.append(name)
        except BaseException:
            self._remove_files(reversed(published_names))
            raise

    def _remove_files(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.directory / name
            path.unlink(missing_ok=True)
            if path.parent != self.directory:
                with contextlib.suppress(OSError):  # it is not empty
                    path.parent.rmdir()


def _read_file_id(path: Path) -> _FileId | None:
    """Return the device and inode, which every link to a file shares, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino

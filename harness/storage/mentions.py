"""What live code and objects name outside themselves, and may read where no watch can follow."""

import re
import sys
import types
from collections.abc import Iterable
from pathlib import Path

from harness.storage.fingerprint import file_state

# Code counts as it was loaded. Text is read through Python, which is watched, and is often a log.
FILE_NAME = re.compile(r"[^\n\0]{1,1000}\.(?!(py|log|out|txt|csv|jsonl)$)\w{1,12}")
# These open a file in native code, and its name may be known only as they run.
NATIVE_READERS = {
    *("safe_open", "load_file", "load_model"),  # safetensors
    *("InferenceSession", "imread", "h5py", "lmdb", "read_table", "ParquetFile"),
    *("from_file", "read_file", "read_image", "decode_image"),  # torch and torchvision
}
READERS_OF_ARGUMENTS = {"argv", "orig_argv", "parse_args", "parse_known_args"}
BUILDING_METHOD = re.compile(r"_*(init|load|from|restore)(_.*)?")


class Mentions:
    def __init__(self) -> None:
        self._files: set[tuple[str, Path]] = set()
        self._names: dict[types.FunctionType, set[str]] = {}

    def add_text(self, text: str, folder: Path = Path()) -> None:
        if "." in text and FILE_NAME.fullmatch(text):
            self._files.add((text, folder))

    def add_code(self, function: types.FunctionType, block: types.CodeType) -> None:
        """`block` is the code of one of the user's functions, or is nested in it."""
        names = self._names.setdefault(function, set())
        names.update(block.co_names)
        for value in map(function.__globals__.get, block.co_names):  # It may go by an alias.
            if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
                names.add(value.__name__)
        for constant in block.co_consts:
            if isinstance(constant, str):
                self.add_text(constant, Path(block.co_filename).parent)

    def outside(self, built: Iterable[object]) -> tuple[list[object], str | None]:
        """The state of what is named, and the reason if some of it cannot be known."""
        names = self._names_in_use(built) - {each.__name__ for each in self._names}
        files = {(text, file_state(folder / text)) for text, folder in self._files}
        arguments = sys.argv if names & READERS_OF_ARGUMENTS else None
        reader = min(names & NATIVE_READERS, default=None)
        unseen = reader and f"its code uses {reader}, which reads files where Python cannot see"
        return [sorted(files), arguments], unseen

    def _names_in_use(self, built: Iterable[object]) -> set[str]:
        """Less those of the methods that made `built`: what they read is in those objects."""
        classes = {base.__qualname__ for kind in set(map(type, built)) for base in kind.__mro__}
        idle = {
            each
            for each in self._names
            if each.__qualname__.rpartition(".")[0] in classes
            and BUILDING_METHOD.fullmatch(each.__name__)
        }
        while True:
            names = {name for each in self._names.keys() - idle for name in self._names[each]}
            if not (called := {each for each in idle if each.__name__ in names - {"__init__"}}):
                return names
            idle -= called

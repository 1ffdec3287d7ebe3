"""Resolves and validates a suite's blocks. One pass notes every problem."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from harness.components.configured import Configured, configure
from harness.components.local_code import import_file
from harness.components.options import Context
from harness.components.registry import Registry
from harness.data.selection import Selection
from harness.records.errors import InputError, Key, unknown
from harness.records.schemas import NAMES, WORST_CASE
from harness.records.wording import eps_text
from harness.search.traits import require_usable
from harness.suite.entries import ModelEntry, read_model, read_threat, split_keys
from harness.suite.expectations import Expectation
from harness.suite.privacy.folders import Folders
from harness.suite.resolved import Header, Suite
from harness.suite.sweeps import expand
from harness.suite.written import SuiteFile
from harness.threats.threat import Threat
from harness.threats.union import Union

BLOCKS = ("data", "models", "threats", "attacks", "certificates", "analyses", "reports", "expect")
Entry = TypeVar("Entry")


def load_suite(file: SuiteFile, registry: Registry) -> Suite:
    reader, context = _Reader(file, registry), Context(registry)

    def searches(block: str) -> dict[str, Configured]:
        def read(entry: Any) -> Configured:
            configured = configure(block, entry, context)
            require_usable(configured, registry)
            return configured

        return reader.block(block, read)

    header = reader.header(context)
    source, selection = reader.data(context)
    models = reader.block("models", lambda entry: read_model(entry, context))
    threats = reader.with_members(
        reader.block("threats", lambda entry: read_threat(entry, context))
    )
    return Suite(
        file=file,
        registry=registry,
        header=header,
        source=source,
        selection=selection,
        threats=threats,
        attacks=searches("attacks"),
        certificates=searches("certificates"),
        analyses=reader.block("analyses", lambda entry: configure("analyses", entry, context)),
        reports=reader.block("reports", lambda entry: configure("reports", entry, context)),
        models=reader.with_builders(models),
        expect=tuple(reader.expectations(threats)),
        origins=reader.origins,
        written=reader.written,
    )


class _Reader:
    def __init__(self, file: SuiteFile, registry: Registry) -> None:
        self._file, self._registry, self._filled = file, registry, file.environment.filled
        self.origins: dict[tuple[str, str], Key] = {}
        self.written: dict[str, Any] = {}

    def header(self, context: Context) -> Header:
        """Also registers the suite's own plugins."""
        file, header = self._file, Header()
        keys, blocks = split_keys(file.values, Header.key_names())
        for key in blocks:
            if key not in BLOCKS:
                file.complain(
                    (key,), unknown("key", key, [*Header.key_names(), *BLOCKS, "extends"])
                )
        for key in ("data", "models", "threats"):
            if not blocks.get(key):
                file.complain((key,), "this key is required")
        with file.blame():
            header = Header.model_validate(self._filled(keys), context=context)
        # Messages and reports name a plugin, so its name shows no folder outside the suite's.
        names = [Folders(file.folder, {}).shown(str(path)) for path in header.plugins]
        for place, (path, name) in enumerate(zip(header.plugins, names, strict=True)):
            with file.blame("plugins", place):
                number = f" #{place + 1}" if names.count(name) > 1 else ""
                self._registry.register(import_file(path), name + number)
        return header

    def data(self, context: Context) -> tuple[Configured | None, Selection]:
        source, selection = None, Selection()
        if written := self._file.values.get("data"):
            common, own = split_keys(self._filled(written, ("data",)), Selection.key_names())
            with self._file.blame("data"):
                selection = Selection.model_validate(common, context=context)
            with self._file.blame("data"):
                source = configure("datasets", own, context, beside=Selection.key_names())
        return source, selection

    def block(self, block: str, read: Callable[[Any], Entry]) -> dict[str, Entry]:
        entries, self.written[block] = {}, {}
        for key, written in self._entries(block):
            with self._file.blame(block, key):
                for name, entry in expand(str(key), written):
                    # The trials of attacks and of certificates go by these names together.
                    blocks = {block, "attacks" if block == "certificates" else block}
                    if name == WORST_CASE or any((each, name) in self.origins for each in blocks):
                        raise InputError(f"the name '{name}' is taken")
                    self.origins[block, name], self.written[block][name] = (block, key), entry
                    entries[name] = read(self._filled(entry, (block, str(key))))
        return entries

    def _entries(self, block: str) -> Iterator[tuple[str | int, Any]]:
        """A component's name stands in for a missing `use`."""
        written = self._file.values.get(block)
        if not isinstance(written, Mapping):  # Names of components, which the results show anyway.
            written = self._filled(written, (block, 0, "use"))
        if isinstance(written, list) and all(isinstance(name, str) for name in written):
            written = dict.fromkeys(written)
        if not isinstance(written, Mapping | None):
            found = f"found {written!r:.80}"
            self._file.complain((block,), f"expected names with their settings, {found}")
            return
        if block != "attacks" or written is None:
            written = dict.fromkeys(self._registry.defaults(block)) | dict(written or {})
        names = [each.name for each in self._registry.components(block)]
        for key, entry in written.items():
            naming = {"use", "from"} | ({"norm"} if block == "threats" else set())
            unnamed = isinstance(entry, Mapping | None) and not naming & set(entry or ())
            offered = difflib.get_close_matches(str(key), names, cutoff=0.65)
            meant = key in names or (offered and block in ("attacks", "certificates"))
            if unnamed and (meant or block in ("analyses", "reports") or entry is None):
                entry = {"use": key, **(entry or {})}
            yield key, entry

    def _declared(self, block: str) -> list[str]:
        return [name for its_block, name in self.origins if its_block == block]

    def with_builders(self, models: Mapping[str, ModelEntry]) -> dict[str, ModelEntry]:
        """The models whose `from` leads to a builder."""
        kept, declared = dict(models), self._declared("models")
        for name, entry in models.items():
            chain, link = [name], entry
            with self._file.blame(*self.origins["models", name]):
                del kept[name]
                while (base := link.layers.base) is not None:
                    if base in chain:
                        raise InputError(f"a cycle: {' → '.join([*chain, base])}", option="from")
                    if base not in declared:
                        raise InputError(unknown("model", base, declared), option="from")
                    if base not in kept:
                        break  # Its own problem is already noted.
                    chain.append(base)
                    link = kept[base]
                else:
                    kept[name] = entry
        return kept

    def with_members(self, threats: Mapping[str, Threat]) -> dict[str, Threat]:
        """The threats, with the unions last and only if their members are sound."""
        kept = {name: each for name, each in threats.items() if not isinstance(each, Union)}
        declared = self._declared("threats")
        for name, union in threats.items():
            if isinstance(union, Union):
                with self._file.blame(*self.origins["threats", name]):
                    for member in sorted(union.of.keys() - set(declared)):
                        valid = set(declared) - {name}
                        raise InputError(unknown("threat", member, valid), option="of")
                    if union.of.keys() <= threats.keys():
                        kept[name] = union.among(threats)
        return kept

    def expectations(self, threats: Mapping[str, Threat]) -> list[Expectation]:
        written, found = self._file.values.get("expect") or [], []
        self.written["expect"] = written if isinstance(written, list) else [written]
        certifies = bool(self._declared("certificates"))
        for place, entry in enumerate(self._filled(self.written["expect"], ("expect",))):
            with self._file.blame("expect", place):
                expectation = Expectation.model_validate(entry)
                for kind in NAMES:
                    name, names = getattr(expectation, kind), self._declared(f"{kind}s")
                    if name not in names + [WORST_CASE] * (kind == "attack"):
                        raise InputError(unknown(kind, name, names), option=kind)
                threat = threats.get(expectation.threat)
                if threat and expectation.eps not in threat.eps:
                    budgets = map(eps_text, threat.eps)
                    raise InputError(
                        unknown("eps", eps_text(expectation.eps), budgets), option="eps"
                    )
                if isinstance(threat, Union) and expectation.attack != WORST_CASE:
                    raise InputError("a union has only a worst case", option="attack")
                if not (expectation.certified_accuracy_at_least is None or certifies):
                    message = "the suite has no `certificates`, so nothing would be proved"
                    raise InputError(message, option="certified_accuracy_at_least")
                found.append(expectation)
        return found

"""Resolves and validates a suite's blocks. One pass notes every problem."""

import difflib
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from harness.components.configured import Configured, configure
from harness.components.local_code import import_file
from harness.components.options import Context
from harness.components.registry import Registry
from harness.data.selection import Selection
from harness.records.errors import InputError, Key, unknown
from harness.records.schemas import NAMES, WORST_CASE
from harness.search.traits import require_usable
from harness.suite.entries import ModelEntry, builders_options, read_model, read_threat, split_keys
from harness.suite.expectations import Expectation
from harness.suite.families import expand_family, with_inherited_places
from harness.suite.metrics import RECIPES, Metric, MetricGate
from harness.suite.outlook import Outlook
from harness.suite.privacy.folders import Folders
from harness.suite.privacy.placeholders import escaped
from harness.suite.resolved import Header, Suite
from harness.suite.sweeps import expand
from harness.suite.written import SuiteFile
from harness.threats.threat import Threat
from harness.threats.union import Union

BLOCKS = (
    *("data", "models", "threats", "attacks", "certificates"),
    *("analyses", "reports", "metrics", "expect"),
)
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
    models = reader.models(context)
    threats = reader.with_members(
        reader.block("threats", lambda entry: read_threat(entry, context))
    )
    attacks, certificates = searches("attacks"), searches("certificates")
    analyses = reader.block("analyses", lambda entry: configure("analyses", entry, context))
    outlook = reader.outlook(models, threats, analyses)
    metrics = reader.metrics(outlook)
    return Suite(
        file=file,
        registry=registry,
        header=header,
        source=source,
        selection=selection,
        threats=threats,
        attacks=attacks,
        certificates=certificates,
        analyses=analyses,
        reports=reader.block("reports", lambda entry: configure("reports", entry, context)),
        models=reader.with_builders(models),
        metrics=metrics,
        expect=tuple(reader.expectations(outlook, metrics)),
        origins=reader.origins,
        written=reader.written,
    )


class _Reader:
    def __init__(self, file: SuiteFile, registry: Registry) -> None:
        self._file, self._registry, self._filled = file, registry, file.environment.filled
        self.origins: dict[tuple[str, str], Key] = {}
        self.written: dict[str, Any] = {}
        # The models of each recipe and curve, and the entries whose models could not be listed.
        self._families: dict[str, list[str]] = {}
        self._unread: set[str] = set()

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
                    entries[name] = read(self._declare(block, key, name, entry))
        return entries

    def models(self, context: Context) -> dict[str, ModelEntry]:
        keys, points, self.written["models"] = dict[str, str | int](), {}, {}
        for key, written in self._entries("models"):
            filled = partial(self._filled, key=("models", str(key)))
            self._unread.add(str(key))
            with self._file.blame("models", key):
                for name, entry in expand(str(key), written):
                    self._require_free("models", name, keys)
                    builder = builders_options(filled(entry), context)
                    points[name] = dict(expand_family(name, entry, builder, filled))
                    keys[name] = key
                self._unread.remove(str(key))
        entries = {}
        for point, members in with_inherited_places(points, self._filled):
            with self._file.blame("models", key := keys[point]):
                declared = {n: self._declare("models", key, n, e) for n, e in members.items()}
                for name, entry in declared.items():
                    entries[name] = read_model(entry, context)
        for name, entry in entries.items():
            if family := entry.layers.member.family:
                self._families.setdefault(family, []).append(name)
        return entries

    def _declare(self, block: str, key: str | int, name: str, entry: Any) -> Any:
        """Notes where the entry was written and how, and fills in its placeholders."""
        self._require_free(block, name)
        self.origins[block, name], self.written[block][name] = (block, key), entry
        return self._filled(entry, (block, str(key)))

    def _require_free(self, block: str, name: str, taken: Container[str] = ()) -> None:
        # The trials of attacks and of certificates go by these names together.
        blocks = {block, "attacks" if block == "certificates" else block}
        if name == WORST_CASE or name in taken or any((b, name) in self.origins for b in blocks):
            raise InputError(f"the name '{name}' is taken")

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
                    if base not in declared and base not in self._unread:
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

    def outlook(
        self,
        models: Mapping[str, ModelEntry],
        threats: Mapping[str, Threat],
        analyses: Mapping[str, Configured],
    ) -> Outlook:
        recipes = filter(None, (each.layers.member.recipe for each in models.values()))
        return Outlook(
            {kind: self._declared(f"{kind}s") for kind in NAMES},
            [*dict.fromkeys(recipes), *sorted(self._unread)],
            threats,
            {name: analyses.get(name) for name in self._declared("analyses")},
            [each.name for each in self._registry.components("analyses")],
        )

    def metrics(self, outlook: Outlook) -> dict[str, Metric]:
        written, found = self._file.values.get("metrics") or {}, {}
        if not isinstance(written, Mapping):
            message = f"expected names, each with a `table` and `column`, found {written!r:.80}"
            self._file.complain(("metrics",), message)
            return {}
        for name, entry in self._filled(written, ("metrics",)).items():
            self.origins["metrics", str(name)] = ("metrics", name)
            with self._file.blame("metrics", name):
                metric = Metric.model_validate(entry)
                outlook.require_metric(metric)
                found[str(name)] = metric
        return found

    def expectations(
        self, outlook: Outlook, metrics: Mapping[str, Metric]
    ) -> Iterator[Expectation | MetricGate]:
        written = self._file.values.get("expect") or []
        self.written["expect"] = []
        own_keys = [key for key in MetricGate.key_names() if key not in Expectation.key_names()]
        context = Context(self._registry, {Expectation: own_keys})
        for place, each in self._for_each_member(written, metrics):
            self.written["expect"].append(each)
            entry = self._filled(each, ("expect", place))
            with self._file.blame("expect", place):
                if not (isinstance(entry, Mapping) and entry.keys() & own_keys):
                    yield self._sound(Expectation.model_validate(entry, context=context), outlook)
                    continue
                gate, declared = MetricGate.model_validate(entry), self._declared("metrics")
                if gate.metric and gate.metric not in declared:
                    raise InputError(unknown("metric", gate.metric, declared), option="metric")
                if not gate.metric or gate.metric in metrics:  # Or its problem is already noted.
                    metric = gate.gated(metrics)
                    outlook.require_gate(metric, gate.cells | metric.cells)
                    yield gate

    def _for_each_member(
        self, gates: Any, metrics: Mapping[str, Metric]
    ) -> Iterator[tuple[int, Any]]:
        """A gate on a recipe or a curve is one on each of its models. Each comes with its place."""
        for place, gate in enumerate(gates if isinstance(gates, list) else [gates]):
            own = gate if isinstance(gate, Mapping) else {}
            model, table, name = (self._filled(own.get(k)) for k in ("model", "table", "metric"))
            table = metrics[str(name)].table if str(name) in metrics else table
            if table != RECIPES and (members := self._families.get(str(model))):
                yield from ((place, {**gate, "model": escaped(name)}) for name in members)
            elif str(model) not in self._unread:
                yield place, gate

    def _sound(self, expectation: Expectation, outlook: Outlook) -> Expectation:
        outlook.require_names(dict(expectation))
        if not (expectation.certified_accuracy_at_least is None or self._declared("certificates")):
            message = "the suite has no `certificates`, so nothing would be proved"
            raise InputError(message, option="certified_accuracy_at_least")
        return expectation

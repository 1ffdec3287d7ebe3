"""A suite with every name resolved and every option validated."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from harness.attacks.traits import require_libraries
from harness.components.configured import Configured, configure
from harness.components.local_code import import_file
from harness.components.options import Context, ExistingPath, Options
from harness.components.registry import Registry
from harness.errors import InputError, Key, unknown
from harness.output.results import WORST_CASE
from harness.privacy.folders import Folders
from harness.suite.entries import ModelEntry, Selection, read_model, split_keys
from harness.suite.expectations import Expectation
from harness.suite.spelling import Speller
from harness.suite.sweeps import expand
from harness.suite.threats import Threat
from harness.suite.written import SuiteFile
from harness.wording import eps_text

BLOCKS = ("data", "models", "threats", "attacks", "analyses", "reports", "expect")


class Header(Options):
    name: Annotated[str, Field(min_length=1)] | None = None
    seed: NonNegativeInt = 0
    plugins: tuple[ExistingPath, ...] = ()
    # Seconds after which one unit is stopped.
    time_limit: Annotated[float, Field(gt=0, le=1e8)] = 12 * 3600


@dataclass
class Suite:
    """Entries with a problem are left out, and the problem is noted in `file`."""

    file: SuiteFile
    registry: Registry
    header: Header = field(default_factory=Header)
    source: Configured | None = None
    selection: Selection = field(default_factory=Selection)
    models: dict[str, ModelEntry] = field(default_factory=dict)
    threats: dict[str, Threat] = field(default_factory=dict)
    attacks: dict[str, Configured] = field(default_factory=dict)
    analyses: dict[str, Configured] = field(default_factory=dict)
    reports: dict[str, Configured] = field(default_factory=dict)
    expect: list[Expectation] = field(default_factory=list)
    # A sweep's entries are blamed on the block that they came from.
    origins: dict[tuple[str, str], Key] = field(default_factory=dict)
    # The blocks' entries after sweeps, with their placeholders.
    written: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.header.name or (self.file.path.stem if self.file.path else "suite")

    @property
    def seed(self) -> int:
        return self.header.seed

    def as_written(self) -> dict[str, Any]:
        """For the record: every default filled in, and paths and placeholders as spelt."""
        spelt = self.speller().spelt(self.as_run())
        # A plugin's default may be a secret too.
        return dict(self.file.secrets.taken_out_of(spelt))

    def speller(self) -> Speller:
        return Speller(self.file.values | self.written, self.file.environment, self.file.folder)

    def as_run(self) -> dict[str, Any]:
        """With absolute paths, secrets and the environment's values, so not for any output."""
        assert self.source is not None
        return {
            **self.header.model_dump(mode="json"),
            "name": self.name,
            "data": self.source.as_written() | self.selection.model_dump(mode="json"),
            "threats": {name: each.model_dump(mode="json") for name, each in self.threats.items()},
            **{
                block: {name: each.as_written() for name, each in getattr(self, block).items()}
                for block in ("models", "attacks", "analyses", "reports")
            },
            "expect": [each.model_dump(mode="json") for each in self.expect],
        }


def load_suite(file: SuiteFile, registry: Registry) -> Suite:
    suite = Suite(file, registry)
    context = Context(registry)
    _read_header(suite, context)
    _read_data(suite, context)

    def attack(entry: Any) -> Configured:
        configured = configure("attacks", entry, context)
        require_libraries(configured)
        return configured

    suite.models = _read_block(suite, "models", lambda entry: read_model(entry, context))
    suite.threats = _read_block(suite, "threats", Threat.model_validate)
    suite.attacks = _read_block(suite, "attacks", attack)
    suite.analyses = _read_block(suite, "analyses", lambda e: configure("analyses", e, context))
    suite.reports = _read_block(suite, "reports", lambda e: configure("reports", e, context))
    _check_bases(suite)
    _read_expectations(suite)
    return suite


def _read_header(suite: Suite, context: Context) -> None:
    file = suite.file
    header, blocks = split_keys(file.values, Header.key_names())
    for key in blocks:
        if key not in BLOCKS:
            file.complain((key,), unknown("key", key, [*Header.key_names(), *BLOCKS, "extends"]))
    for key in ("data", "models", "threats"):
        if not blocks.get(key):
            file.complain((key,), "this key is required")
    with file.blame():
        suite.header = Header.model_validate(file.environment.filled(header), context=context)
    # Messages and reports name a plugin, so its name shows no folder outside the suite's.
    names = [Folders(file.folder, {}).shown(str(path)) for path in suite.header.plugins]
    for place, (path, name) in enumerate(zip(suite.header.plugins, names, strict=True)):
        with file.blame("plugins", place):
            number = f" #{place + 1}" if names.count(name) > 1 else ""
            suite.registry.register(import_file(path), name + number)


def _read_data(suite: Suite, context: Context) -> None:
    if not suite.file.values.get("data"):
        return
    data = suite.file.environment.filled(suite.file.values["data"], ("data",))
    selection, source = split_keys(data, Selection.key_names())
    with suite.file.blame("data"):
        suite.selection = Selection.model_validate(selection, context=context)
    with suite.file.blame("data"):
        suite.source = configure("datasets", source, context, beside=Selection.key_names())


def _read_block(suite: Suite, block: str, read: Callable[[Any], Any]) -> dict[str, Any]:
    entries, suite.written[block] = {}, {}
    for key, name, written in _written_entries(suite, block):
        with suite.file.blame(block, key):
            for full_name, entry in expand(name, written):
                if (block, full_name) in suite.origins or full_name == WORST_CASE:
                    raise InputError(f"the name '{full_name}' is taken")
                suite.origins[block, full_name] = (block, key)
                suite.written[block][full_name] = entry
                entries[full_name] = read(suite.file.environment.filled(entry, (block, name)))
    return entries


def _written_entries(suite: Suite, block: str) -> Iterator[tuple[str | int, str, Any]]:
    """Each entry's key, name and value. A component's name stands in for a missing `use`."""
    written = suite.file.values.get(block)
    if not isinstance(written, Mapping):  # Names of components, which the results show anyway.
        written = suite.file.environment.filled(written, (block, 0, "use"))
    defaults = suite.registry.defaults(block)
    if isinstance(written, list) and all(isinstance(name, str) for name in written):
        written = dict.fromkeys(written)
    if not isinstance(written, Mapping | None):
        suite.file.complain((block,), f"expected names with their settings, found {written!r:.80}")
        return
    if block != "attacks" or written is None:
        written = dict.fromkeys(defaults) | dict(written or {})
    names = [] if block == "threats" else [each.name for each in suite.registry.components(block)]
    for key, entry in written.items():
        named = isinstance(entry, Mapping | None) and not {"use", "from"} & set(entry or ())
        offered = difflib.get_close_matches(str(key), names, cutoff=0.65)
        meant = key in names or (offered and block == "attacks")
        if named and (meant or block in ("analyses", "reports") or entry is None):
            entry = entry if block == "threats" else {"use": key, **(entry or {})}
        yield key, str(key), entry


def _check_bases(suite: Suite) -> None:
    """Keeps the models whose `from` leads to a builder."""
    declared = [name for block, name in suite.origins if block == "models"]
    for name, entry in list(suite.models.items()):
        chain, link = [name], entry
        with suite.file.blame(*suite.origins["models", name]):
            del suite.models[name]
            while (base := link.layers.base) is not None:
                if base in chain:
                    raise InputError(f"a cycle: {' → '.join([*chain, base])}", option="from")
                if base not in declared:
                    raise InputError(unknown("model", base, declared), option="from")
                if base not in suite.models:
                    break  # Its own problem is already noted.
                chain.append(base)
                link = suite.models[base]
            else:
                suite.models[name] = entry


def _read_expectations(suite: Suite) -> None:
    written = suite.file.values.get("expect") or []
    suite.written["expect"] = written if isinstance(written, list) else [written]
    for place, entry in enumerate(
        suite.file.environment.filled(suite.written["expect"], ("expect",))
    ):
        with suite.file.blame("expect", place):
            expectation = Expectation.model_validate(entry)
            for kind in ("model", "threat", "attack"):
                names = [name for block, name in suite.origins if block == f"{kind}s"]
                if getattr(expectation, kind) not in names + [WORST_CASE] * (kind == "attack"):
                    raise InputError(unknown(kind, getattr(expectation, kind), names), option=kind)
            threat = suite.threats.get(expectation.threat)
            if threat and expectation.eps not in threat.eps:
                found, budgets = eps_text(expectation.eps), map(eps_text, threat.eps)
                raise InputError(unknown("eps", found, budgets), option="eps")
            suite.expect.append(expectation)

"""Which keys, and which parts of a URL, a text or a list, hold a secret."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from harness.records.errors import Key

# Their keys are the user's names for entries, which say nothing about the values.
NAMED_BLOCKS = ("models", "threats", "attacks", "certificates", "analyses", "reports")

_PASSWORD = r"pass(word|wd|phrase|code)?|pwd?"
_SECRET_KEY = re.compile(
    rf"""
      ( (^|_) ({_PASSWORD}|key|auth|authori[sz]ation|bearer|cookie|creds|jwt|pat|sig|signature)
      | (api|access|private|secret)_?keys? | (token|secret|password|credential)s?
      ) (_(id|value|header|hash|str|string))? (_?\d+)? $
    | (^|_) (secret|password|credential)s? _ (?!(file|path|dir|env)$)
    """,
    re.VERBOSE,
)
# Keys of a checkpoint or a batch, the tokens of a transformer, and passes through a network.
_HARMLESS_KEY = re.compile(
    r"""(^|_)
    ( (weights?|state|dict|checkpoint|ckpt|model|ema|input|output|image|label|target|logits?|class
      |features?|layer|head|split|column|sort|cache|public) _key
    | (class|cls|dist|reg|register|patch|pad|bos|eos|unk|sep|mask|special|num|n|max|min) _tokens?
    | (forward|backward|first|second|low|high|band) _pass
    )$""",
    re.VERBOSE,
)
_SHORTEST_SECRET_NUMBER = 6
_SHORTEST_TOKEN_AS_USER = 8

_USER_INFO = re.compile(
    r"""(?<=://)
    (?P<user> (?:\$\{[^}\s]*\}|[^\s/?\#:'"])* )
    (?: : (?!\d+[/?]) (?P<password> [^\s/]+ | [^\s@]+ ) )?
    (?=@)""",
    re.VERBOSE,
)
_PARAMETER = re.compile(r"""(?<=[?&;#])(?P<name>[\w.-]+)=(?P<value>[^\s&;#'"]+)""")

_QUOTED = r"""(?P<quote>['"]) (?P<quoted> (?:\\.|(?!(?P=quote)).)* ) (?P=quote)"""
_BRACKETED = r"\[ [^\]]* \] | \{ (?:\$\{[^}]*\}|[^}])* \}"
# It ends at a separator only where another setting follows, since a password may hold one.
_WORD = r"""(?: (?![;&,]\s*(?:[\w .-]+=|$)) [^\s'"] )+"""
# What stands before the value of a setting inside a text, and how far a bare value goes.
_SETTINGS = [
    (re.compile(name, re.VERBOSE), re.compile(f"{_QUOTED} | {_BRACKETED} | {bare}", re.VERBOSE))
    for name, bare in (
        (r"""(?<![^\s;,({'"=]) (?P<name>[\w.-]+) [ ]*=[ ]*""", _WORD),
        (r"""(?<![^\s'"]) (?P<name>--?\w[\w.-]*) [ ]+ (?![-=\s])""", _WORD),
        (r"""['"] (?P<name>[\w.\ -]+) ['"] \s*:\s*""", r"[^\s,}]+"),
        (r"""(?:^|(?<=[\n'"{,=])) [ ]* (?P<name>[\w.-]+) :[ ]+""", r"""[^\n'"]*[^\s'"]"""),
        (r"\b (?P<name>(?i:bearer)) [ ]+ (?=[\w.~+/=-]{8})", _WORD),
    )
]
_PLAIN_SETTING = re.compile(r"(?i:true|false|none|null)|-?\d*\.\d+")
_FLAG = re.compile(r"--?\w[\w.-]*")
_HEADER = re.compile(r"(?i:authorization)|\w+(-\w+)+")
# A sweep's entry, as in `net[key=a]`, is a name and is redacted as one.
_SWEPT_NAME = re.compile(r"[^\s\[]+\[.+=.*\]")


def in_words(name: object) -> str:
    """`X-Api-Key` and `xApiKey` both give `x_api_key`."""
    parted = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", str(name))
    return "_".join(re.findall(r"[a-z\d]+", parted.lower()))


def names_a_secret(name: object) -> bool:
    words = in_words(name)
    return bool(_SECRET_KEY.search(words)) and not _HARMLESS_KEY.search(words)


def secret_name(key: Key) -> str | None:
    """What the secret at this place in a suite is called, if the place holds one."""
    options = key[2:] if key and key[0] in NAMED_BLOCKS else key
    # A grid's keys are dotted.
    names = [name for part in options if isinstance(part, str) for name in part.split(".")]
    first = next((place for place, name in enumerate(names) if names_a_secret(name)), None)
    return None if first is None else in_words("_".join(names[first:]))


def is_secret_number(name: str, value: object) -> bool:
    """Under a key such as `token`, a small number is a setting."""
    if type(value) is not int:
        return False
    return len(str(value)) >= _SHORTEST_SECRET_NUMBER or bool(re.search(f"({_PASSWORD})$", name))


def replace_in_urls(text: str, stand_in: Callable[[str, str], str]) -> str:
    """Replaces each credential with `stand_in(what it is called, its value)`."""

    def user_info(found: re.Match[str]) -> str:
        user, password = found["user"], found["password"]
        if password:
            return f"{user and stand_in('url_user', user)}:{stand_in('url_password', password)}"
        return stand_in("url_token", user) if len(user) >= _SHORTEST_TOKEN_AS_USER else user

    def parameter(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        return f"{name}={stand_in(in_words(name), value)}" if names_a_secret(name) else found[0]

    return _PARAMETER.sub(parameter, _USER_INFO.sub(user_info, text))


def masked_urls(text: str) -> str:
    return replace_in_urls(text, lambda _, value: value if value.startswith("$") else "***")


def replace_in_text(text: str, stand_in: Callable[[str, str], str]) -> str:
    """As `replace_in_urls`, and also in connection strings, command lines, headers and JSON."""
    for name_pattern, value_pattern in () if _SWEPT_NAME.fullmatch(text) else _SETTINGS:
        parts, done = [], 0
        for setting in name_pattern.finditer(text):
            if setting.end() < done or not names_a_secret(setting["name"]):
                continue
            if value := value_pattern.match(text, setting.end()):
                start, end = value.span("quoted" if value["quote"] else 0)
                if _is_secret_text(name := in_words(setting["name"]), text[start:end]):
                    parts += [text[done:start], stand_in(name, text[start:end])]
                    done = end
        text = "".join([*parts, text[done:]])
    return replace_in_urls(text, stand_in)


def _is_secret_text(name: str, text: str) -> bool:
    if re.fullmatch(r"0|[1-9]\d{0,20}", text):
        return is_secret_number(name, int(text))
    return not _PLAIN_SETTING.fullmatch(text)


def label_of(item: Any, holder: Any, key: Key) -> Key:
    """The name that another item of `holder`, which stands at `key`, gives the one at `item`.

    That is so in `[--token, X]`, `[[Authorization, X]]` and `{name: TOKEN, value: X}`.
    """
    if isinstance(holder, Mapping):
        label = holder.get("name") if item == "value" else None
        return (label,) if isinstance(label, str) else ()
    if not item or not isinstance(label := holder[item - 1], str) or "class_names" in key:
        return ()
    is_pair = len(holder) == 2 and (isinstance(key[-1], int) or _HEADER.fullmatch(label))
    follows_a_flag = _FLAG.fullmatch(label) and not str(holder[item]).startswith("--")
    return (label,) if follows_a_flag or (is_pair and re.fullmatch(r"\w[\w.-]*", label)) else ()


def credentials_in(text: str) -> list[str]:
    found = []

    def note(name: str, value: str) -> str:
        found.append(value)
        return value

    replace_in_text(text, note)
    return found

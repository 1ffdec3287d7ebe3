"""Which keys, and which parts of a URL, hold a secret."""

import re
from collections.abc import Callable

from harness.records.errors import Key

# Their keys are the user's names for entries, which say nothing about the values.
NAMED_BLOCKS = ("models", "threats", "attacks", "analyses", "reports")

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


def credentials_in(text: str) -> list[str]:
    found = []

    def note(name: str, value: str) -> str:
        found.append(value)
        return value

    replace_in_urls(text, note)
    return found

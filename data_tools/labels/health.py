"""Which class names mean that there is no finding."""

import re
from collections.abc import Collection

from data_tools.tables import simplify

_HEALTH_WORDS = {"normal", "healthy", "negative", "none"}
# "No X" denies every finding if X is one of these, whatever the other classes are.
_ANY_FINDING = re.compile(r"(finding|abnormalit(y|ie)|anomal(y|ie)|disease|patholog(y|ie)|lesion|tumou?r)s?")
_DENIAL = re.compile(r"(no|not|non|without)[\W_]+(?P<what>.+)", re.IGNORECASE)
_STEM = 5  # letters by which fracture and fractured agree


def is_health_word(name: str) -> bool:
    plain = simplify(name)
    return plain in _HEALTH_WORDS or plain.startswith("no") and bool(_ANY_FINDING.fullmatch(plain[2:]))


def denied_by(name: str) -> str:
    """`Hemorrhage` for `No_Hemorrhage`, and empty for a name that denies nothing."""
    found = _DENIAL.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return found["what"] if found else ""


def healthy_among(names: Collection[str]) -> list[str]:
    """The usual words for health, and the denial of the only other class."""
    healthy = [name for name in names if is_health_word(name)]
    if len(names) == 2 and not healthy:
        one, other = names
        healthy = [name for name, rival in [(one, other), (other, one)] if _denies(name, rival)]
    return healthy


def may_mean_health(name: str) -> bool:
    """Wider than `is_health_word`: a name to ask about. `Non-` is left out, as in non-mass enhancement."""
    denies = bool(denied_by(name)) and not name.lower().startswith("non")
    return denies or is_health_word(name) or simplify(name) in ("background", "nothing", "control")


def _denies(name: str, rival: str) -> bool:
    finding = simplify(rival)
    for prefix in ("no", "non", "not", "without"):
        rest = simplify(name).removeprefix(prefix)
        if rest != simplify(name) and rest and rest[:_STEM] == finding[:_STEM] and abs(len(rest) - len(finding)) <= 2:
            return True
    return False

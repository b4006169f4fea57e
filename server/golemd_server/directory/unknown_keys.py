"""Says what is wrong with a key that golemd does not know, and whether it is safe to go on."""

from collections.abc import Iterable
from difflib import get_close_matches

from golemd_server.directory.golembot import is_golembot_key
from golemd_server.directory.setting import Setting, fold, shown
from golemd_server.errors import SetupError

GUARDED_SECTIONS = ("auth", "tls")
_GUARDS = (*GUARDED_SECTIONS, "tokens", "jwt")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {fold(name): name for name in known}
    matches = get_close_matches(fold(word[:64]), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def unknown_key_warning(prefix: str, key: str, setting: Setting, known: Iterable[str]) -> str:
    """Raises `SetupError` instead if ignoring the key could let in more callers than meant."""
    if is_golembot_key(prefix + key):
        return f"{setting.source}: {prefix}{key} is a GolemBot key that has no effect in golemd"
    match = nearest(key, known)
    # In `{hunter2}`, a secret that lost its `token:` is a key with no value.
    name = "…" if prefix and setting.value is None and not match else shown(key)
    advice = f"did you mean {match}?" if match else f"the keys here are {', '.join(known)}"
    message = f"{setting.source}: unknown key {prefix}{name}"
    if prefix.startswith(GUARDED_SECTIONS) or match == "token" or _is_like_a_guard(key, setting):
        raise SetupError(
            f"{message} may be meant to restrict access, so it is not ignored; {advice}"
        )
    return f"{message} is ignored; {advice}"


def _is_like_a_guard(key: str, setting: Setting) -> bool:
    """Whether it is `auth` or a part of it, misspelt or indented wrongly."""
    if isinstance(setting.value, dict):
        holds_one = any(fold(name) in _GUARDS for name in setting.value)
        return holds_one or fold(key).startswith("auth") or bool(nearest(key, _GUARDS, 0.75))
    if isinstance(setting.value, list):
        return any(item.get("token").value for item in setting.value)
    return fold(key) in (*_GUARDS, "token", "authtoken")

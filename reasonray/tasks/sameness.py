"""When two tasks are the same, however they were typed."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache

# Forms of a character that mean what it does. Superscripts and fractions are not among them: 2² is not 22.
_SAME_MEANING = ("<wide>", "<narrow>", "<noBreak>", "<compat>")
# For a plain character, those that are typed in its place. The last ones are ignored: most are invisible.
_TYPED_AS = {
    "'": '"`\u00b4\u02bc\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb',
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    ".": "\u3002",
    "?": "\u061f",
    "": "\u00a1\u00bf\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f",
}
# A mark that follows a word is prose. Beside a number or a lone letter it may be maths, as in 1.5 or n!.
_PROSE_MARK = re.compile(r"[,.;:?!](?<=[^\W\d_]{2}.)(?![=\d])")
_BETWEEN_DIGITS = re.compile(r" (?<=\d )(?=\d)")


def loosely(text: str) -> str:
    """The text without its case, spacing, typography and the punctuation of its prose."""
    if text.isascii():
        text = text.lower().replace('"', "'").replace("`", "'")
    else:
        text = unicodedata.normalize("NFD", text.translate(_plain_characters())).casefold()
        text = unicodedata.normalize("NFC", text)
    text = " ".join(text.split()).rstrip(" .?:")
    text = _PROSE_MARK.sub("", text)
    return _BETWEEN_DIGITS.sub("\n", text).replace(" ", "")  # "1 2" is not "12"


def key_of(parts: Iterable[str]) -> bytes:
    """A short stand-in for some texts, which is the same in every process."""
    joined = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(joined, digest_size=16).digest()


@cache
def _plain_characters() -> dict[int, str]:
    """A table for `str.translate` from each typographic variant to its plain form."""
    typed = {ord(character): plain for plain, characters in _TYPED_AS.items() for character in characters}
    variants = {}
    for code in range(0x80, 0x10000):
        if unicodedata.decomposition(chr(code)).startswith(_SAME_MEANING):
            variants[code] = unicodedata.normalize("NFKC", chr(code)).translate(typed)
    return variants | typed

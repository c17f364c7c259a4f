"""The lettered options of a question, and those that a reply chooses."""

import functools
import re

from reasonray.envs.answers.commitment import Answer, Mention, Reader, spans_of
from reasonray.envs.answers.markup import plain

Options = dict[str, str]  # each option's text, by its letter

_MARKUP = re.compile(r"\\(?:text\w*|math\w+|q?quad|[()\[\] ,;]|(?=[{}&]))|</answer>|__|[{}$*`\"]")
_WRITTEN_LABEL = re.compile(r"(?:^|(?<=\s))[(\[]?([A-Za-z](?=[)\]])|[A-Z](?=[.:]\s))[)\].:]")
_SEPARATOR = re.compile(r"[\s,;/&|()\[\]{}\\.:]|\b(?:and|or|options?|choices?)\b", re.IGNORECASE)
_EITHER = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b")
_RULED_OUT = re.compile(r"\b(?:not|rather than|instead of)\b.*")


def written_options(question: str) -> Options:
    """The options that a question lists as (A), (B) and so on."""
    _, *parts = _WRITTEN_LABEL.split(_MARKUP.sub("", question))
    options: Options = {}
    for letter, text in zip(parts[::2], parts[1::2], strict=True):
        if letter.upper() == chr(ord("A") + len(options)):  # out of turn, it is the name of a point or a vitamin
            options[letter.upper()] = text.strip()
    return options


def before_options(question: str) -> str:
    """A question up to the options that it lists."""
    question = _MARKUP.sub("", question)
    first = next((label for label in _WRITTEN_LABEL.finditer(question) if label[1] in "Aa"), None)
    return question[: first.start()] if first else question


def chosen_letters(reply: str, options: Options) -> Answer | None:
    """The letters that a reply commits itself to, in order."""
    mention = _mention_pattern(tuple(options.items()))
    answer = Reader(spans_of(mention), in_prose=_set_apart).read(reply)
    if answer is None:
        return None
    letters = sorted({letter for part in answer.parts for letter in named_letters(part, options)})
    hedged = answer.hedged or any(_EITHER.search(mention.sub("", part)) for part in answer.parts)
    return Answer(letters, hedged and len(letters) > 1) if letters else None


def named_letters(text: str, options: Options) -> str:
    """The letters of `B`, `Paris`, `B. Paris` or `(A) Rome and (C) Oslo`."""
    letters = only_letters(text, options) or by_text(text, options)
    if letters:
        return letters
    pattern = _mention_pattern(tuple(options.items()))
    text = re.sub(r"^(?:option|choice)s?\s", "", plain(text), flags=re.IGNORECASE)
    first = pattern.match(text)
    if not first:
        return ""
    mentions = [first, *pattern.finditer(_RULED_OUT.sub("", text[first.end() :]))]
    found = {by_text(mention[0], options) or mention[0].lstrip("([")[0].upper() for mention in mentions}
    found |= {by_text(mention["text"], options) for mention in mentions if mention["text"]}
    return "".join(sorted(found & set(options)))


def only_letters(text: str, options: Options) -> str:
    """The letters of `B`, `(b).`, `A and C` or `AC`."""
    words = _SEPARATOR.sub(" ", plain(text)).split()
    letters = "".join(words).upper()
    if set(letters) <= set(options) and all(len(word) == 1 or word.isupper() for word in words):
        return "".join(sorted(set(letters)))
    return ""


def by_text(text: str, options: Options) -> str:
    """The letter of the one option that has this text."""
    given = _bare(text)
    for fold in (str, str.casefold):  # case may be all that sets two options apart
        same = [letter for letter, own in options.items() if own and fold(_bare(own)) == fold(given)]
        if len(same) == 1:
            return same[0]
    return ""


@functools.lru_cache(maxsize=1024)
def _bare(text: str) -> str:
    return " ".join(_MARKUP.sub("", plain(text)).split()).rstrip(".")


@functools.lru_cache(maxsize=256)
def _mention_pattern(options: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    """A letter with its own text, which may hold letters as `B. Vitamin A` does; a text; or a letter."""
    letters = "".join(letter for letter, _ in options)
    texts = {letter: r"\s".join(map(re.escape, plain(text).rstrip(".").split())) for letter, text in options}
    texts = {letter: text for letter, text in sorted(texts.items(), key=lambda item: -len(item[1])) if text}
    labelled = [rf"[(\[]?{letter}[)\].:,\s(-]+(?i:{text})\)?" for letter, text in texts.items()]
    unlabelled = [f"(?i:{text})" for text in texts.values() if len(text) > 1 or not text.isalpha()]
    # `B (Iron)`, where iron is option A, names both.
    any_text = "|".join(texts.values()) or "(?!)"
    mislabelled = rf"[(\[]?[{letters}][)\].:]?[ ]\(?(?P<text>(?i:{any_text}))(?:\)|(?=\.?[ ]*(?:\n|\Z)))"
    # A capital may also be a word ("A rare disease"), the start of one ("B-cell", "B12") or a variable ("B + 1").
    word = r"[AI] (?!(?:and|or|because|since|is|instead|could|might|may|seems|also)\b)[a-z]"
    label = rf"[(\[](?i:[{letters}])[)\]]|(?!{word})[{letters}]{{1,{len(letters)}}}(?!['+-]|\s?[+*/^_]\s?[\d{{])\)?"
    alone = rf"(?<![^\n])(?i:[{letters}])(?=[.)]?\s*\Z)"
    return re.compile(rf"(?<![\w.-])(?:{'|'.join([*labelled, mislabelled, *unlabelled, label, alone])})(?!\w|\.\d)")


def _set_apart(text: str, mentions: list[Mention]) -> Mention | None:
    """A letter in the reasoning is no choice. One is, if it is the last line, or is the only label to start a line."""
    starting = [mention for mention in mentions if re.search(r"(?:^|\n)(?i:option\s)?\Z", text[: mention.start][-9:])]
    if starting and re.fullmatch(r"[.\s]*", text[starting[-1].end :]):
        return starting[-1]
    label = re.compile(r"\(?[A-Z](?:[).:]|\n|\sis\s(?:the\s)?(?:correct|right))")
    labelled = [mention for mention in starting if label.match(text, mention.start)]
    return labelled[0] if len(labelled) == 1 else None

"""Reads the lettered options of a question, and the ones that a reply chooses."""

import functools
import re

from reasonray.envs.answers.commitment import Answer, Reader
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.mentions import Mention, spans_of

Options = dict[str, str]  # each option's text, by its letter

# LaTeX's font commands, spaces and delimiters, and Markdown's emphasis.
_MARKUP = re.compile(r"\\(?:text\w*|math\w+|q?quad|[()\[\] ,;]|(?=[{}&]))|</answer>|__|[{}$*`\"]")
# An option's label in a question: `(a)`, `[A]`, `A)`, `A. ` or `A: `.
_WRITTEN_LABEL = re.compile(r"(?:^|(?<=\s))[(\[]?(?P<letter>[A-Za-z](?=[)\]])|[A-Z](?=[.:]\s))[)\].:]")
_SEPARATOR = re.compile(r"[\s,;/&|()\[\]{}\\.:]|\b(?:and|or|options?|choices?)\b", re.IGNORECASE)
_EITHER = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b")
_RULED_OUT = re.compile(r"\b(?:not|rather than|instead of)\b.*")
_LINE_START = re.compile(r"(?:^|\n)(?i:option\s)?\Z")  # of the text before a mention
_STATED_LABEL = re.compile(r"\(?[A-Z](?:[).:]|\n|\sis\s(?:the\s)?(?:correct|right))")  # `B)` or `B is correct`


def written_options(question: str) -> Options:
    """The options that a question lists as (A), (B) and so on."""
    _, *pieces = _WRITTEN_LABEL.split(_MARKUP.sub("", question))  # letters and texts alternate
    options: Options = {}
    for letter, text in zip(pieces[::2], pieces[1::2], strict=True):
        next_letter = chr(ord("A") + len(options))
        if letter.upper() == next_letter:  # out of turn, it is the name of a point or a vitamin
            options[next_letter] = text.strip()
    return options


def before_options(question: str) -> str:
    """A question up to the options that it lists."""
    question = _MARKUP.sub("", question)
    for label in _WRITTEN_LABEL.finditer(question):
        if label["letter"] in "Aa":
            return question[: label.start()]
    return question


def chosen_letters(reply: str, options: Options) -> Answer | None:
    """The letters that a reply commits itself to, in alphabetical order."""
    pattern = _mention_pattern(tuple(options.items()))
    answer = Reader(spans_of(pattern), pick_in_prose=_letter_set_apart).read(reply)
    if answer is None:
        return None
    letters = sorted({letter for part in answer.parts for letter in named_letters(part, options)})
    if not letters:
        return None
    # An "or" within an option's own text is no hedge.
    hedged = answer.hedged or any(_EITHER.search(pattern.sub("", part)) for part in answer.parts)
    return Answer(letters, hedged and len(letters) > 1)


def named_letters(text: str, options: Options) -> str:
    """The letters that a text such as `B`, `Paris`, `B. Paris` or `(A) Rome and (C) Oslo` names."""
    if letters := only_letters(text, options) or letter_of_text(text, options):
        return letters
    pattern = _mention_pattern(tuple(options.items()))
    text = re.sub(r"^(?:option|choice)s?\s", "", plain(text), flags=re.IGNORECASE)
    first = pattern.match(text)
    if not first:
        return ""
    rest = _RULED_OUT.sub("", text[first.end() :])
    named = set()
    for mention in [first, *pattern.finditer(rest)]:
        label = mention[0].lstrip("([")[0].upper()
        named.add(letter_of_text(mention[0], options) or label)
        if mention["other_text"]:
            named.add(letter_of_text(mention["other_text"], options))
    return "".join(sorted(named & set(options)))


def only_letters(text: str, options: Options) -> str:
    """The letters of a text that holds nothing else, such as `B`, `(b).`, `A and C` or `AC`."""
    words = _SEPARATOR.sub(" ", plain(text)).split()
    letters = "".join(words).upper()
    if set(letters) <= set(options) and all(len(word) == 1 or word.isupper() for word in words):
        return "".join(sorted(set(letters)))
    return ""


def letter_of_text(text: str, options: Options) -> str:
    """The letter of the one option that has this text, or an empty string."""
    given = _without_markup(text)
    texts = {letter: _without_markup(option) for letter, option in options.items() if option}
    # Case may be all that sets two options apart, so it is ignored only if it has to be.
    same = [letter for letter, option in texts.items() if option == given]
    if len(same) != 1:
        same = [letter for letter, option in texts.items() if option.casefold() == given.casefold()]
    return same[0] if len(same) == 1 else ""


@functools.lru_cache(maxsize=1024)
def _without_markup(text: str) -> str:
    words = _MARKUP.sub("", plain(text)).split()
    return " ".join(words).rstrip(".")


@functools.lru_cache(maxsize=256)
def _mention_pattern(options: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    """Matches any mention of one of these options. Its longer forms are tried first."""
    letters = "".join(letter for letter, _ in options)
    texts = _text_patterns(options)

    # `B. Vitamin A` is one mention, though its text holds a letter.
    letter_and_text = [rf"[(\[]?{letter}[)\].:,\s(-]+(?i:{text})\)?" for letter, text in texts.items()]
    # `B (Iron)`, where iron is option A, names both.
    any_text = "|".join(texts.values()) or "(?!)"
    mislabelled = rf"[(\[]?[{letters}][)\].:]?[ ]\(?(?P<other_text>(?i:{any_text}))(?:\)|(?=\.?[ ]*(?:\n|\Z)))"
    text_alone = [f"(?i:{text})" for text in texts.values() if len(text) > 1 or not text.isalpha()]
    bracketed = rf"[(\[](?i:[{letters}])[)\]]"
    # A capital may also be a word ("A rare disease"), the start of one ("B-cell", "B12") or a variable ("B + 1").
    as_word = r"[AI] (?!(?:and|or|because|since|is|instead|could|might|may|seems|also)\b)[a-z]"
    goes_on = r"['+-]|\s?[+*/^_]\s?[\d{]"
    capitals = rf"(?!{as_word})[{letters}]{{1,{len(letters)}}}(?!{goes_on})\)?"
    last_line = rf"(?<![^\n])(?i:[{letters}])(?=[.)]?\s*\Z)"  # there, a bare letter may be in lower case

    forms = "|".join([*letter_and_text, mislabelled, *text_alone, bracketed, capitals, last_line])
    return re.compile(rf"(?<![\w.-])(?:{forms})(?!\w|\.\d)")


def _text_patterns(options: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """A pattern for the text of each option that has one, by its letter. The longest come first."""
    patterns = {}
    for letter, text in options:
        if words := plain(text).rstrip(".").split():
            patterns[letter] = r"\s".join(map(re.escape, words))
    return dict(sorted(patterns.items(), key=lambda item: -len(item[1])))


def _letter_set_apart(prose: str, mentions: list[Mention]) -> Mention | None:
    """A letter amid the reasoning is no choice. It is one if it is the last line, or the only label to start a line."""
    reach = len("\nOption ") + 1  # one more, so that only the start of the prose passes for `^`
    starting = [mention for mention in mentions if _LINE_START.search(prose[: mention.start][-reach:])]
    if starting and re.fullmatch(r"[.\s]*", prose[starting[-1].end :]):
        return starting[-1]
    labels = [mention for mention in starting if _STATED_LABEL.match(prose, mention.start)]
    return labels[0] if len(labels) == 1 else None

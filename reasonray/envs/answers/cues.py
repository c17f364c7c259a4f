"""The words by which a reply gives an answer, hedges it, denies it or takes it back."""

import re


def _pattern(text: str) -> re.Pattern[str]:
    """Ignores case, and takes any white space for a space."""
    return re.compile(text.replace(" ", r"\s+"), re.IGNORECASE)


_DISMISSED = r"(?:incorrect|wrong|false|other|remaining|tempting)"
_HEARSAY = r"(?:some|many|others|people|might|may) (?:say|think|claim|guess)(?: that)?"
MARKER = _pattern(
    rf"(?P<aside>\b(?:{_DISMISSED}|(?:if|whether|suppose|check|verify|{_HEARSAY})(?: (?:the|this|our|my))?) )?"
    r"(?:\b(?:answer|(?:best|correct|my) (?:option|choice)|correct (?:value|result|total))s?"
    r"(?:(?: to (?:the|this|your) \w+)? (?:is|are|(?:would|should|must|will) be)\b\s*:?|\s*[:=])"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)(?= (?:option )?\(?(?-i:[A-Z])\b)"
    r"|\u7b54\u6848[\u662f:]|<answer>|(?:\bfinal |(?<![^\n])#*\s?)answer[^\S\n]*\n"
    r"|(?<!\S)####(?=.*\Z|[^\S\n]*\S*\d[^\S\n]*\n)|\nA:(?=.*\Z))\s*"
)
# What follows "the answer is" may only remark on an answer that was given before.
REMARK = _pattern(r"(?:(?:\w+ )?(?:correct|right)|reasonable|consistent|valid|unique|in|\w+ed (?:by|from|on|to))\b")
SUPPOSITION = _pattern(r"(?:^|[.\n])[\s(]*(?:note(?: that|:) )?(?:if|had)\b[^.\n]*$")
CALLED_THE_ANSWER = _pattern(r" is (?:the|my|our) (?:(?:correct|right|best|final) (?:answer|option|choice)|answer)\b")
# A check or a note runs to the end of its paragraph, or to a conclusion.
CHECK = _pattern(
    r"(?:(?<=[.!]\s)|(?<=\n))[#(\s]{0,8}(?:(?:let's|let me|let us|we can|to|quick|sanity|double)[\s-])*"
    r"(?:(?:check(?:ing)?|verify(?:ing)?|verification)(?: (?:it|this|that|(?:the|our|my) \w+))?\s?[:,.\n]|note:)\s*"
    r"(?s:.*?)(?=\n\n|[.\n]\s?(?:so|thus|therefore|hence)\b|\Z)"
)
RESULT = _pattern(r"(?:\b(?:so|thus|therefore|hence|result|total)\b|=)[^\n]*?\d(?:(?!\.\s+\S)[^\n])*\s*\Z")
FAULT = _pattern(r"\b(?:not|but|wrong|incorrect|fails?|try|instead)\b|n't|\\neq?\b")
CIRCUMSTANCE = _pattern(r"(?:[^\S\n][a-z]+){0,4},?[^\S\n](?:after|in|for|from|over|across|during|among)(?: the)? ")
GIVES_UP = _pattern(
    r"(?:(?:not|n't)(?: have)? enough information|(?:cannot|can't) be (?:solved|answered|determined))"
    r"(?:(?!\b(?:so|thus|therefore|but|however|assum\w+)\b)[^\n=])*\Z"
)
LEAD_IN = _pattern(
    r"(?:[\s,:({]|\b(?:about|approximately|roughly|exactly|therefore|thus|then|simply|clearly|indeed|probably|most"
    r"|likely|either|option|choice|letter|the|an?)\b)*"
)
SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n|\Z")

# Words around a mention that deny it, or make it a mere bound of the answer.
DENIED_BEFORE = _pattern(
    r"(?:\b(?:not|cannot|never|neither|nor|doubt|unlikely|except|instead of|rather than|anything but)|n't"
    rf"|\b{_DISMISSED}(?= (?:answer|option))|\b(?:previous|earlier|first) answer was)"
    r"(?:[\s:]+(?:be|equal|to|think|believe|say|sure|that|if|whether|it|it's|is|are|the|correct|final|answers?"
    r"|options?|exactly|possibly))*[\s:]*$"
)
DENIED_AFTER = _pattern(
    r"[\s,(]*(?:which )?(?:(?:is|are|was|would be) (?:wrong|incorrect|false|impossible"
    r"|too (?:high|low|big|large|small))|fails|(?:does not|doesn't) work"
    r"|(?:is not|isn't|are not|aren't|cannot be|can't be) (?:right|correct|it|(?:the|my) (?:\w+ )?answer))\b"
    r"| or (?:more|less|fewer|higher|lower|greater|above|below|something)\b|\+(?=\.|\Z)"
    r"| (?:less|more|fewer) than \d+\.?\Z| below zero|,? or (?:it is )?(?:undefined|none)\b"
)
BOUND = _pattern(
    r"(?:\bthan(?: or equal to)?|(?:\bis|\bbe|'s|:) (?:at least|at most|over|under|above|below|up to|twice"
    r"|double|triple|(?:half|an? (?:multiple|factor|divisor)|the (?:\w+ root|square|cube)) of"
    r"|(?:the \w+ )?(?:before|after)))\s*$"
)

# Words that offer one mention along with another.
_DOUBT = (
    r"(?:maybe|perhaps|possibly|alternatively|otherwise|if not|unless it|as well as|possibility is"
    r"|(?:could|might|may)(?: also| well)? be)"
)
_FILLER = r"(?:it|it's|is|the|an?|answer|option|also|even|else|just|about|approximately|probably|but|though|and|or)"
_NOUN = r"(?:[^\S\n]+[^\W\d_]+){0,2}?"
OR_GAP = _pattern(rf"{_NOUN}[\s,;.?(/]*(?:{_FILLER}[\s,]+)*?(?:or|{_DOUBT})\b(?:[\s,:(]|\b(?:{_FILLER}|{_DOUBT})\b)*")
DOUBT_BEFORE = _pattern(rf"(?:\b{_DOUBT}|(?:[.;(\n]|[a-z],)\s*or)(?:[\s,:]+{_FILLER})*[\s,:]*$")
DOUBT_AFTER = _pattern(
    r" (?:(?:is|are|seems|(?:could|might|may)(?: also)? be)(?: also)? (?:possible|plausible|right|correct|the answer)"
    r"|also works|works too)\b"
)
CONDITION = _pattern(rf"{_NOUN}[\s,(]+if\b")
VERB = _pattern(r"\b(?:is|are|was|were|has|have)\b")
LIST_GAP = re.compile(r"(?P<noun>\s[a-z]+)??(?:[\s,;/&|+.?]|\b(?:and|to|(?P<label>[Aa]nswer:)|[Oo]ption)(?!\w))*")
NO_RANGE = re.compile(r"\b(?:(?<!thing )(?<!where )(?<! is )(?<! be )from|add\w*)\s$")  # as in "grows from 12 to 17"
CLAUSE_END = re.compile(r"(?:[^\S\n][^\W\d]+)?\s?(?:[.,;:!?)\n]|\Z|\b(?:and|or)\b)")
BOX_NAME = re.compile(r"\b\w(?:_\w)?\s?=\s?$")
SENTENCE = re.compile(r"[A-Za-z]{2,},?\s[A-Za-z]{2,}\b.*?(?:\d|\bis\b)|.*\banswer\b", re.DOTALL | re.IGNORECASE)

# Words that take an answer back. What follows them is read afresh.
RETRACTION = _pattern(
    r"\b(?:(?:wait|actually|oh|hmm)[\s,.!-]+no\b|no[\s,]+(?:wait|actually)|scratch that|(?:correction|edit):"
    r"|on second thought"
    r"|(?:up)?on reflection|(?:wait|actually|oops|sorry|oh|hmm)[\s,.!-]+I (?:forgot|overlooked|mis(?!s\b|sed no)\w+)"
    r"|I (?:meant?|was wrong|take (?:that|it) back|made an? (?:mistake|error)|changed? my)|just kidding"
    r"|(?:actually|wait|sorry|oops|no|but)[\s,.!:-]+(?:I think )?"
    r"(?:(?:it's|it is|it should be|make that) (?=\S+\s?(?:[.!]|\Z))|(?=(?-i:[A-Z]|-?[\d.]+)\.?\Z))"
    r"|I (?:do not|don't) know|I (?:cannot|can't) (?:say|tell|solve|answer|determine)|no idea)"
)
# These take back only what they directly follow: further on, they may be about something else.
REGRET = _pattern(
    rf"{_NOUN}[\s.,;!(-]*(?:(?:but|wait|hmm|however|actually|oops)[\s,.!]+)*"
    r"(?:no[,.:!]|(?:or )?(?:maybe|perhaps) not\b"
    r"|(?:that|this|it)(?: is|'s| was) (?:wrong|incorrect|not (?:right|correct)|a mistake)"
    r"|(?:that|this|it) (?:doesn't|does not|can't|cannot) (?:seem|look|be) (?:right|correct))"
)

"""The English wordings by which a reply gives an answer, hedges it, denies it or takes it back.

Comments show what each pattern matches. In them, `42` is the mention that the wording is about.
"""

import re


def _pattern(*parts: str) -> re.Pattern[str]:
    """Joins the parts into one pattern that ignores case, and in which a space stands for any white space."""
    return re.compile("".join(parts).replace(" ", r"\s+"), re.IGNORECASE)


SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n|\Z")
# Words in brackets that say what a mention counts or names: "42 (apples)".
LABEL = re.compile(r"[^\S\n]?[(\[][^()\[\]\d\n]{1,30}[)\]]")
# What follows a mention that ends its clause: one noun or a label at most, then punctuation, "and" or "or".
CLAUSE_END = re.compile(rf"(?:[^\S\n][^\W\d]+|{LABEL.pattern})?\s?(?:[.,;:!?)\n]|\Z|\b(?:and|or)\b)")
VERB = _pattern(r"\b(?:is|are|was|were|has|have)\b")
_NOUN = r"(?:[^\S\n]+[^\W\d_]+){0,2}?"  # up to two words after a mention: "42 red apples"

# --- Giving an answer ---

_DISMISSED = r"(?:incorrect|wrong|false|other|remaining|tempting)"
_HEARSAY = r"(?:some|many|others|people|might|may) (?:say|think|claim|guess)(?: that)?"
_ANSWER_NOUN = r"(?:answer|(?:best|correct|my) (?:option|choice)|correct (?:value|result|total))s?"
_IS = r"(?:(?: to (?:the|this|your) \w+)? (?:is|are|(?:would|should|must|will) be)\b\s*:?|\s*[:=])"
# The words that announce an answer. With an `aside`, as in "the wrong answer is" or "if the answer is", they do not.
MARKER = _pattern(
    rf"(?P<aside>\b(?:{_DISMISSED}|(?:if|whether|suppose|check|verify|{_HEARSAY})(?: (?:the|this|our|my))?) )?",
    rf"(?:\b{_ANSWER_NOUN}{_IS}",  # "the answer is", "Answer:"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)(?= (?:option )?\(?(?-i:[A-Z])\b)",  # "I choose B"
    r"|\u7b54\u6848[\u662f:]",  # "the answer is", in Chinese
    r"|<answer>",
    r"|(?:\bfinal |(?<![^\n])#*\s?)answer[^\S\n]*\n",  # a heading
    r"|(?<!\S)####(?=.*\Z|[^\S\n]*\S*\d[^\S\n]*\n)",  # GSM8K's "#### 42", which is not a Markdown heading
    r"|\nA:(?=.*\Z))\s*",  # "A: 42" as the last line
)
# What may stand between a marker and its answer: "the answer is therefore about 42".
LEAD_IN = _pattern(
    r"(?:[\s,:({]|\b(?:about|approximately|roughly|exactly|therefore|thus|then|simply|clearly|indeed|probably|most",
    r"|likely|either|option|choice|letter|the|an?)\b)*",
)
# After a marker, a remark on an answer that was given before: "the answer is reasonable".
REMARK = _pattern(r"(?:(?:\w+ )?(?:correct|right)|reasonable|consistent|valid|unique|in|\w+ed (?:by|from|on|to))\b")
# Before a marker, a sentence that begins with "if" or "had".
SUPPOSITION = _pattern(r"(?:^|[.\n])[\s(]*(?:note(?: that|:) )?(?:if|had)\b[^.\n]*$")
# "42 is the answer", which does not count after IF_BEFORE.
CALLED_THE_ANSWER = _pattern(r" is (?:the|my|our) (?:(?:correct|right|best|final) (?:answer|option|choice)|answer)\b")
IF_BEFORE = _pattern(r"\b(?:if|whether)\s$")
# The words between an answer and a lesser number: the " apples after " of "42 apples after 3 days".
CIRCUMSTANCE = _pattern(r"(?:[^\S\n][a-z]+){0,4},?[^\S\n](?:after|in|for|from|over|across|during|among)(?: the)? ")
GIVES_UP = _pattern(
    r"(?:(?:not|n't)(?: have)? enough information|(?:cannot|can't) be (?:solved|answered|determined))",
    r"(?:(?!\b(?:so|thus|therefore|but|however|assum\w+)\b)[^\n=])*\Z",  # and no work follows
)
# The name before a box: the "x = " of "x = \boxed{42}".
BOX_NAME = re.compile(r"\b\w(?:_\w)?\s?=\s?$")
# The content of a box that holds a sentence: two words and then a digit or "is", or else the word "answer".
SENTENCE = re.compile(r"[A-Za-z]{2,},?\s[A-Za-z]{2,}\b.*?(?:\d|\bis\b)|.*\banswer\b", re.DOTALL | re.IGNORECASE)

# --- Checking an answer ---

# "Let's verify: ..." or "Note: ...".
CHECK = _pattern(
    r"(?:(?<=[.!]\s)|(?<=\n))[#(\s]{0,8}",  # at the start of a sentence or a line
    r"(?:(?:let's|let me|let us|we can|to|quick|sanity|double)[\s-])*",
    r"(?:(?:check(?:ing)?|verify(?:ing)?|verification)(?: (?:it|this|that|(?:the|our|my) \w+))?\s?[:,.\n]|note:)\s*",
    r"(?s:.*?)(?=\n\n|[.\n]\s?(?:so|thus|therefore|hence)\b|\Z)",  # to the end of its paragraph, or to a conclusion
)
# Before a check, a sentence that states a result: "So she has 42."
RESULT = _pattern(r"(?:\b(?:so|thus|therefore|hence|result|total)\b|=)[^\n]*?\d(?:(?!\.\s+\S)[^\n])*\s*\Z")
# Within a check, a sign that it failed.
FAULT = _pattern(r"\b(?:not|but|wrong|incorrect|fails?|try|instead)\b|n't|\\neq?\b")

# --- Denying a mention, or making it a mere bound of the answer ---

DENIED_BEFORE = _pattern(
    r"(?:\b(?:not|cannot|never|neither|nor|doubt|unlikely|except|instead of|rather than|anything but)|n't",
    rf"|\b{_DISMISSED}(?= (?:answer|option))|\b(?:previous|earlier|first) answer was)",
    # The words that may come between: "I don't think that it is 42".
    r"(?:[\s:]+(?:be|equal|to|think|believe|say|sure|that|if|whether|it|it's|is|are|the|correct|final|answers?",
    r"|options?|exactly|possibly))*[\s:]*$",
)
DENIED_AFTER = _pattern(
    # "42 is wrong", "42, which fails", "42 isn't the answer"
    r"[\s,(]*(?:which )?(?:(?:is|are|was|would be) (?:wrong|incorrect|false|impossible",
    r"|too (?:high|low|big|large|small))|fails|(?:does not|doesn't) work",
    r"|(?:is not|isn't|are not|aren't|cannot be|can't be) (?:right|correct|it|(?:the|my) (?:\w+ )?answer))\b",
    # "42 or more", "42+"
    r"| or (?:more|less|fewer|higher|lower|greater|above|below|something)\b|\+(?=\.|\Z)",
    # "42 less than 50", "42 below zero", "42 or undefined"
    r"| (?:less|more|fewer) than \d+\.?\Z| below zero|,? or (?:it is )?(?:undefined|none)\b",
)
# "greater than 42", "is at least 42", "is half of 42", "is the number after 42"
BOUND = _pattern(
    r"(?:\bthan(?: or equal to)?|(?:\bis|\bbe|'s|:) (?:at least|at most|over|under|above|below|up to|twice",
    r"|double|triple|(?:half|an? (?:multiple|factor|divisor)|the (?:\w+ root|square|cube)) of",
    r"|(?:the \w+ )?(?:before|after)))\s*$",
)

# --- Offering one mention along with another ---

_DOUBT = (
    r"(?:maybe|perhaps|possibly|alternatively|otherwise|if not|unless it|as well as|possibility is"
    r"|(?:could|might|may)(?: also| well)? be)"
)
_FILLER = r"(?:it|it's|is|the|an?|answer|option|also|even|else|just|about|approximately|probably|but|though|and|or)"
# All that lies between two alternatives: the " apples, or maybe it's " of "41 apples, or maybe it's 42".
OR_GAP = _pattern(
    rf"{_NOUN}[\s,;.?(/]*(?:{_FILLER}[\s,]+)*?",
    rf"(?:or|{_DOUBT})\b",
    rf"(?:[\s,:(]|\b(?:{_FILLER}|{_DOUBT})\b)*",
)
# All that lies between two items of a list: "41, 42", "41 apples and 42", "41 to 42", "41 Answer: 42".
LIST_GAP = re.compile(r"(?P<noun>\s[a-z]+)??(?:[\s,;/&|+.?]|\b(?:and|to|(?P<label>[Aa]nswer:)|[Oo]ption)(?!\w))*")
# Before "12 to 17", words that make it no range: "grows from" and "add" do, and "anywhere from" does not.
NO_RANGE = re.compile(r"\b(?:(?<!thing )(?<!where )(?<! is )(?<! be )from|add\w*)\s$")
# "perhaps it is 42", "... . Or 42"
DOUBT_BEFORE = _pattern(rf"(?:\b{_DOUBT}|(?:[.;(\n]|[a-z],)\s*or)(?:[\s,:]+{_FILLER})*[\s,:]*$")
# "42 is also possible", "42 works too"
DOUBT_AFTER = _pattern(
    r" (?:(?:is|are|seems|(?:could|might|may)(?: also)? be)(?: also)? (?:possible|plausible|right|correct|the answer)",
    r"|also works|works too)\b",
)
# "42 if x is even"
CONDITION = _pattern(rf"{_NOUN}[\s,(]+if\b")

# --- Taking an answer back ---

# These count anywhere after the answer.
RETRACTION = _pattern(
    r"\b(?:(?:wait|actually|oh|hmm)[\s,.!-]+no\b|no[\s,]+(?:wait|actually)|scratch that|(?:correction|edit):",
    r"|on second thought|(?:up)?on reflection",
    r"|(?:wait|actually|oops|sorry|oh|hmm)[\s,.!-]+I (?:forgot|overlooked|mis(?!s\b|sed no)\w+)",  # "Oops, I misread"
    r"|I (?:meant?|was wrong|take (?:that|it) back|made an? (?:mistake|error)|changed? my)|just kidding",
    # "Actually, it's 41." or "No, 41", where nothing but the new answer follows.
    r"|(?:actually|wait|sorry|oops|no|but)[\s,.!:-]+(?:I think )?",
    r"(?:(?:it's|it is|it should be|make that) (?=\S+\s?(?:[.!]|\Z))|(?=(?-i:[A-Z]|-?[\d.]+)\.?\Z))",
    r"|I (?:do not|don't) know|I (?:cannot|can't) (?:say|tell|solve|answer|determine)|no idea)",
)
# "42. Hmm, that is wrong." These count only directly after the answer: further on, they may be about something else.
REGRET = _pattern(
    rf"{_NOUN}[\s.,;!(-]*(?:(?:but|wait|hmm|however|actually|oops)[\s,.!]+)*",
    r"(?:no[,.:!]|(?:or )?(?:maybe|perhaps) not\b",
    r"|(?:that|this|it)(?: is|'s| was) (?:wrong|incorrect|not (?:right|correct)|a mistake)",
    r"|(?:that|this|it) (?:doesn't|does not|can't|cannot) (?:seem|look|be) (?:right|correct))",
)

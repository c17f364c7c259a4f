"""The one owner of a model's chat template: messages to tokens, and tokens to replies."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from reasonray.core.errors import UserError, first_line
from reasonray.core.records import Finish, Message
from reasonray.models.reasoning import END_THINK, STANDARD, THINK, split_reply, standardize
from reasonray.models.reply_format import learn_format, shared_length
from reasonray.models.template import (
    ANSWER,
    NEXT_QUESTION,
    PLAIN_STOPS,
    QUESTION,
    REASONED_ANSWER,
    REASONING,
    SYSTEM,
    TEMPLATE_ERRORS,
    ChatTemplate,
    ShapedMessage,
    assistant,
    plain_template,
    user,
)
from reasonray.models.tool_calls import (
    OPEN_CALL,
    RESULT,
    Call,
    Tool,
    involves_tools,
    split_calls,
    with_tool_calls,
)
from reasonray.models.tool_format import ToolFormat, learn_tools

T = TypeVar("T")

_GAP = "\n[...]\n"
MATCHES_NOTHING = re.compile("(?!)")


class Renderer:
    """Turns messages into a model's tokens, and its tokens into replies. It learns how from the chat template.

    The text of a reply, as it takes and gives it, is in the standard form: see `reasoning` and `tool_calls`.
    A reply is taken to hold calls only where `tools` are on offer.
    """

    def __init__(
        self, tokenizer: Any, template_args: Mapping[str, Any], eos_ids: Iterable[int] = (), keeps_sampled: bool = False
    ) -> None:
        """With `keeps_sampled`, a later turn sees the earlier ones as they were sampled, whatever the template does."""
        self.is_plain = not tokenizer.chat_template  # a base model, which gets the plain template
        if self.is_plain:
            tokenizer.chat_template = plain_template(tokenizer)
        # Also where the plain template was saved with the weights, as an export has it.
        has_plain_template = str(tokenizer.chat_template).endswith(plain_template(tokenizer))
        self.stop_strings: tuple[str, ...] = PLAIN_STOPS if has_plain_template else ()
        self.keeps_sampled = keeps_sampled
        self._tokenizer = tokenizer
        self._ends_line: dict[int, bool] = {}  # a cache, by token id
        self.template = ChatTemplate(tokenizer, template_args)
        self.format = learn_format(self.template, tokenizer, eos_ids)

        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        control = special - {THINK, END_THINK}
        self._control = re.compile("|".join(map(re.escape, control))) if control else MATCHES_NOTHING
        self._prompt_end = self.decode(self.opening([user(QUESTION)])[-1:])
        # Whether a later prompt is built anew by the template, and not by adding to the tokens so far.
        self.rewrites = not keeps_sampled and self.template.has_history and self._template_rewrites()

    @property
    def end_of_turn(self) -> int:
        return self.format.end_of_turn

    @property
    def stop_ids(self) -> tuple[int, ...]:
        return self.format.stop_ids

    @cached_property
    def tool_format(self) -> ToolFormat:
        """Learnt only when a chat involves tools, so that no other job is refused for it."""
        try:
            return learn_tools(self.template, self.format, self.decode)
        except TEMPLATE_ERRORS as error:
            raise _tools_refused(error) from None

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)  # the template has its own BOS

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def save_tokenizer(self, folder: Path, *, for_tools: bool = False) -> None:
        """With the template that is in use, which may be the job's or the plain one, and may have had tools added."""
        self._tokenizer.save_pretrained(folder)
        if for_tools and self.tool_format.is_added:
            (folder / "chat_template.jinja").write_text(self.tool_format.template.source, encoding="utf-8")

    # Prompts

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        """Messages through the chat template. With `reply`, the text goes on to open the assistant's turn."""
        if not self.template.has_history and any(message["role"] == "assistant" for message in messages[:-1]):
            raise UserError(
                "model: its chat template leaves out earlier turns, which worked examples and episodes of several "
                "turns need; set `chat_template` to one that shows them"
            )
        escaped = [self._escaped(self._for_template(message)) for message in with_tool_calls(messages)]
        template = self.tool_format.template if involves_tools(messages) else self.template
        return template.render(escaped, reply=reply)

    def for_export(self, messages: Sequence[Message]) -> list[ShapedMessage]:
        """Messages that `apply_chat_template` renders as `render` does, when it is also given their tools."""
        return self.template.shape([self._for_template(message) for message in with_tool_calls(messages)])

    def renders_reasoning(self) -> bool:
        """Whether the template writes the reasoning of a conversation's last reply."""
        return REASONING in self.render([user(QUESTION), assistant(REASONED_ANSWER)], reply=False)

    def opening(self, messages: Sequence[Message]) -> list[int]:
        """The tokens before a conversation's first reply."""
        return self.encode(self.render(messages))

    def next_prompt(
        self, context: list[int], earlier: Sequence[Message], messages: Sequence[Message]
    ) -> tuple[int, list[int]]:
        """How many tokens to drop from the end of `context`, and which to add, for a reply to `messages`.

        `context` holds the `earlier` messages, and ends with a finished reply. The result is what a server would build.
        """
        if not self.rewrites:
            return 0, self.follow_up(messages)
        served = self.opening([*earlier, *messages])
        kept = shared_length(context, served[:-1])
        return len(context) - kept, served[kept:]

    def follow_up(self, messages: Sequence[Message]) -> list[int]:
        """The tokens between one finished reply, left as it was sampled, and the next."""
        if messages[0]["role"] == RESULT:
            text = self.tool_format.after_calls([self._escaped(message) for message in messages])
            return self._encode_after(self.tool_format.end_text, text)
        text = self.render([user(QUESTION), assistant(ANSWER), *messages]).partition(ANSWER)[2]
        text = text.removeprefix(self.format.markers.footer)
        for token in self.stop_ids:  # the reply's own tokens end with one already
            closing = self.decode([token])
            if text.lstrip().startswith(closing):
                text = text.partition(closing)[2]
                break
        return self._encode_after(self.decode([self.end_of_turn]), text)

    # Replies that the model wrote

    def reply_text(self, ids: Sequence[int], tools: Sequence[Tool] = ()) -> str:
        """A reply's tokens as text, without the token that ended its turn."""
        ended = bool(ids) and ids[-1] in self.stop_ids
        return self.standardize(self.decode(ids[:-1] if ended else ids), tools)

    def standardize(self, written: str, tools: Sequence[Tool] = ()) -> str:
        """What the model wrote after its prompt, in the standard form."""
        reply = standardize(self.format.markers.standardize(written, opened=self.format.opened))
        answer = split_reply(reply)[1] if tools else None
        return reply.removesuffix(answer) + self.tool_format.standardize(answer, tools) if answer else reply

    # Replies that someone else wrote

    def recite(self, reply: str, tools: Sequence[Tool] = ()) -> list[int]:
        """The tokens of a whole reply, as the model would have to write it."""
        said, calls = split_calls(reply) if tools else (reply, [])
        if not calls:
            return [*self.encode_reply(self.as_reply(said) + self.format.markers.footer), self.end_of_turn]
        escaped = [Call(self._escape(call.name), self._escaped(call.arguments)) for call in calls]
        try:
            written = self.tool_format.write(escaped)
        except TEMPLATE_ERRORS as error:
            raise _tools_refused(error) from None
        return [*self.encode_reply(self._before_calls(said) + written), self.tool_format.end]

    def as_beginning(self, text: str, tools: Sequence[Tool] = ()) -> str:
        """As `as_reply`. Half a call cannot be put into another form, so only that form's opening is left of it."""
        if not tools or OPEN_CALL not in text or self.tool_format.is_standard:
            return self.as_reply(text)
        return self._before_calls(text.partition(OPEN_CALL)[0]) + self.tool_format.opening

    def as_reply(self, reply: str) -> str:
        """The beginning or all of a reply, in the model's markers. Reasoning is dropped if thinking is switched off."""
        markers = self.format.markers
        reply = standardize(reply)
        reasoning, answer = split_reply(reply)
        if answer is not None and (self.format.closed or (THINK not in reply and END_THINK not in reply)):
            return self.format.before_answer + self._escape(answer)
        if markers.are_standard and not self.format.shown:
            return self._escape(self._with_one_opening(reply))
        if answer is not None and not reasoning:
            return self.format.before_answer + self._escape(answer)
        written = self.format.before_reasoning + self._escape(reasoning)
        return written if answer is None else written + markers.closing + self._escape(answer)

    def as_prefill(self, text: str) -> str:
        """A beginning for the model to continue, which leaves it free to reason if its format allows that."""
        if THINK in text or END_THINK in text:
            return text if self.format.markers.are_standard else self.as_reply(text)
        skips_reasoning = self.format.markers.end in self.format.before_answer
        return text if skips_reasoning or not text else self.format.before_answer + text

    def encode_reply(self, written: str) -> list[int]:
        """The tokens of text that follows a prompt."""
        return self._encode_after(self._prompt_end, written)

    # Text and tokens

    def shorten(self, text: str, tokens: int) -> str:
        """Text cut down to about so many tokens, by leaving out its middle."""
        ids = self.encode(self._escape(text))
        if len(ids) <= tokens:
            return text
        half = max(1, (tokens - len(self.encode(_GAP))) // 2)
        return self.decode(ids[:half]) + _GAP + self.decode(ids[-half:])

    def line_lengths(self, ids: Sequence[int]) -> list[int]:
        """The number of tokens in each line of a reply. Many tokens hold a line's end with other characters."""
        for token in set(ids) - self._ends_line.keys():
            self._ends_line[token] = "\n" in self.decode([token])
        ends = [position for position, token in enumerate(ids[:-1], 1) if self._ends_line[token]]
        return [end - start for start, end in pairwise([0, *ends, len(ids)])]

    def close(self, ids: list[int], finish: Finish, stop: Sequence[str], given: int = 0) -> tuple[list[int], str]:
        """The tokens to keep of a reply whose first `given` were supplied, and its text as written.

        A stop string is cut off at a token boundary, and the end-of-turn token takes its place.
        """
        if finish == "end":
            return ids, self.decode(ids[:-1])
        text = self.decode(ids)
        if finish == "length":
            return ids, text

        sampled_from = len(self.decode(ids[:given]))  # a stop string in the supplied text does not count
        stop_positions = [text.index(string, sampled_from) for string in stop if string in text[sampled_from:]]
        text = text[: min(stop_positions, default=len(text))]
        # The fewest tokens that still spell all of that text.
        keep = len(ids)
        while keep > given and self.decode(ids[: keep - 1]).startswith(text):
            keep -= 1
        return [*ids[:keep], self.end_of_turn], text

    def _escape(self, text: str) -> str:
        """A zero-width space keeps a control token that someone typed from acting as one."""
        return self._control.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def _escaped(self, value: T) -> T:
        """A message, or any JSON value, with every text in it escaped."""
        escaped: Any = value
        if isinstance(value, str):
            escaped = self._escape(value)
        elif isinstance(value, list):
            escaped = [self._escaped(item) for item in value]
        elif isinstance(value, dict):
            escaped = {self._escaped(key): self._escaped(item) for key, item in value.items()}
        return escaped

    def _before_calls(self, said: str) -> str:
        """What a reply says before its calls, as the model writes it."""
        answer = split_reply(said)[1] or ""
        gap = self.tool_format.after_text
        if gap is None:  # the template shows no text beside calls
            return self.as_reply(said.removesuffix(answer))
        # To a template that does not write reasoning itself, that is text like any other.
        has_text = answer.strip() or (said.strip() and not self.format.shown)
        return self.as_reply(said.rstrip()) + (gap if has_text else "")

    def _encode_after(self, before: str, text: str) -> list[int]:
        """Some tokenizers add a space to the start of a text, which the middle of a conversation must not get."""
        start = self.encode(before)
        both = self.encode(before + text)
        return both[len(start) :] if both[: len(start)] == start else self.encode(text)

    def _with_one_opening(self, reply: str) -> str:
        """A reply with `<think>` tags as it was written, but for the opening tag, which either prompt may have held."""
        if self.format.opened:
            return reply.replace(THINK, "", 1).lstrip()
        opening = "" if THINK in reply.partition(END_THINK)[0] else STANDARD.opening
        return self.format.markers.header + opening + reply

    def _for_template(self, message: Message) -> Message:
        """A message with any reasoning where the template looks for it."""
        markers = self.format.markers
        if message["role"] != "assistant" or (self.format.inline and markers.are_standard):
            return message
        reasoning, answer = split_reply(message["content"])
        if reasoning and self.format.inline:
            rest = "" if answer is None else markers.closing + answer
            return {**message, "content": markers.opening + reasoning + rest}
        return {**message, **assistant(answer or "", reasoning)}

    def _template_rewrites(self) -> bool:
        """Whether the template shows a reply in another way once a message follows it, as by dropping its reasoning."""
        opening = [Message(role="system", content=SYSTEM), user(QUESTION)]
        following = user(NEXT_QUESTION)
        for reply in (ANSWER, REASONED_ANSWER):
            ids = self.recite(reply)
            extended = self.opening(opening) + ids + self.follow_up([following])
            if extended != self.opening([*opening, assistant(self.reply_text(ids)), following]):
                return True
        return False


def _tools_refused(error: Exception) -> UserError:
    return UserError(f"model: its chat template cannot be used with tools: {first_line(error)}; see docs/tools.md")

"""A role's stored examples as chats, for `export`."""

from functools import cached_property
from itertools import groupby
from pathlib import Path

from reasonray.core.errors import UserError
from reasonray.core.records import Message
from reasonray.driver.prepare import NEW_MODEL
from reasonray.models.find import Model, find_model, load_tokenizer, served_model
from reasonray.models.template import assistant
from reasonray.results.folder import RunFolder
from reasonray.results.format_1_chats import Reader
from reasonray.results.query import Row, query
from reasonray.results.text import render
from reasonray.store.tables import message_from_row


class RoleChats:
    def __init__(self, run: RunFolder, role: str) -> None:
        self._run = run
        self._role = role

    @cached_property
    def model(self) -> Model:
        """The model that the role began from, as the run had it."""
        job = self._run.job
        if endpoint := job.role(self._role).endpoint:
            return served_model(endpoint)
        role_model = job.role(self._role).model
        key = f"roles.{self._role}.model" if role_model else "model"
        name = role_model or job.model
        if job.architecture is not None and not role_model:
            name = str(self._run.store.fetch(NEW_MODEL))
        fingerprint = self._run.fingerprints[key]
        _, _, revision = fingerprint.partition("@")  # that of a model on the Hub is name@commit
        model = find_model(job, key, name, revision or None)
        if model.weights.fingerprint() != fingerprint:
            raise UserError(f"{key}: {name} has changed since this run used it")
        return model

    def example(self, row: Row) -> tuple[list[Message], list[Message]]:
        """An example's prompt, and the messages from its first reply on."""
        if row["messages"] is None:
            return self._format_1.example(row["input_ids"], row["loss_mask"])
        messages = [message_from_row(message) for message in row["messages"]]
        # The assistant's earlier messages belong to the prompt: worked examples, or a task's own history.
        masks = row.get("piece_masks") or [row["loss_mask"]]  # the last piece of an episode may stand for all of them
        trained_replies = sum(trained for mask in masks for trained, _ in groupby(mask))
        reply_indices = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        first_reply = reply_indices[-trained_replies]
        return messages[:first_reply], messages[first_reply:]

    def replies(self, turns: list[Row]) -> list[Message]:
        """An episode's messages from its first reply on."""
        messages = []
        for turn in turns:
            messages += [message_from_row(message) for message in turn["messages"]]
            messages.append(assistant(self._text(turn)))
        return messages

    @cached_property
    def uses_tools(self) -> bool:
        """The examples show it for a user's own environment or chats. They may have been deleted since."""
        return "tools" in self._run.env_names or any(query(self._run, render("uses_tools.sql"), role=self._role))

    def save_tokenizer(self, folder: Path) -> None:
        self.model.renderer.save_tokenizer(folder, for_tools=self.uses_tools)

    def _text(self, turn: Row) -> str:
        """A reply in the standard form. Format 1 stored its text as the model wrote it."""
        return turn["text"] if turn["reply"] else self.model.renderer.standardize(turn["text"])

    @cached_property
    def _format_1(self) -> Reader:
        tokenizer = load_tokenizer(self.model.weights)
        return Reader(tokenizer, self._run.job.chat_template_args, self.model.renderer.stop_ids)

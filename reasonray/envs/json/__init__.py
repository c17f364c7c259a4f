"""The `json` environment: extracting an object from a text, graded field by field.

`objects` finds the object in a reply, and `fields` marks it. `schema` words a JSON Schema for the prompt, `inference`
makes one where the job has none, and `columns` reads a row.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from reasonray.config.documents import JsonDocument
from reasonray.core.records import Guidance, Outcome, Task, Verdict
from reasonray.envs.base import Session, WithPassage
from reasonray.envs.json.columns import gold_object, guess_columns, without_the_answer
from reasonray.envs.json.fields import FieldPath, Marks, mark, with_lists_sorted
from reasonray.envs.json.inference import infer_schema
from reasonray.envs.json.objects import NoObject, find_object, spelling
from reasonray.envs.json.schema import Schema, field_name, schema_of

NOTHING_EXTRA = "(no extra field)"  # scored beside the fields, since extra ones lower the reward too
MAX_NAMED = 20  # fields of one kind in the feedback


class Json(WithPassage):
    system = "You reply only with JSON."
    gives_answers = True
    whole_row = True  # an answer may be an object

    def __init__(
        self, schema: JsonDocument = None, inferred_schema: JsonDocument = None, ignore_order: bool = False
    ) -> None:
        """Answers must follow `schema`. Without it a run sets `inferred_schema`, which held-out answers may break.

        With `ignore_order`, lists are equal if they hold the same items.
        """
        self._declared = schema_of(schema) if schema else None
        self._inferred = schema_of(inferred_schema) if inferred_schema else None
        self._ignore_order = ignore_order
        self._guesses: dict[str, dict[str, str]] = {}  # by file, so that all of its rows are read alike

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        if self.origin not in self._guesses:
            self._guesses[self.origin] = guess_columns(row)
        guessed = {field: row[column] for field, column in self._guesses[self.origin].items() if column in row}
        return guessed | row

    def prepare(self, task: Task) -> Task:
        """Leaves the answer as JSON text, which is also the solution that a warm start imitates."""
        if isinstance(task.row.get("schema"), dict):
            task = replace(task, row=task.row | {"schema": json.dumps(task.row["schema"])})
        schema = self._declared_for(task)
        if task.unlabelled:
            return task
        gold = gold_object(task)
        if schema and (breach := schema.breach(gold)):
            raise ValueError(f"in the answer, {breach}")
        answer = json.dumps(gold, ensure_ascii=False)
        return replace(task, answer=answer, solution=task.solution or answer, row=without_the_answer(task))

    def infer_options(self, tasks: Sequence[Task]) -> dict[str, Any]:
        answers = [json.loads(task.answer) for task in tasks if task.answer and not self._shown_for(task)]
        if not answers:
            return {}
        return {"inferred_schema": json.dumps(infer_schema(answers), ensure_ascii=False)}

    def open(self, task: Task) -> Session:
        # After the question, so that a job's own system prompt does not displace it.
        schema = self._shown_for(task)
        instruction = schema.instruction if schema else "Reply with one JSON object."
        return super().open(replace(task, question=f"{task.question}\n\n{instruction}"))

    def grade(self, task: Task, response: str) -> Verdict:
        try:
            reply = find_object(response)
        except NoObject as error:
            return Verdict(0.0, Outcome.UNPARSED, f"Reply with one JSON object: {error}.")
        answer = spelling(with_lists_sorted(reply) if self._ignore_order else reply)
        if task.answer is None:
            return Verdict(0.0, Outcome.UNKNOWN, answer=answer)
        marks = mark(json.loads(task.answer), reply, self._ignore_order)
        if marks.share_right == 1:
            return Verdict(1.0, Outcome.CORRECT, answer=answer)
        feedback = self._feedback(task, marks)
        schema = self._declared_for(task)
        if schema and (breach := schema.breach(reply)):
            feedback += f" Also, {breach}."
        return Verdict(marks.share_right, Outcome.WRONG, feedback, answer)

    def mark_fields(self, task: Task, answer: str | None) -> dict[str, bool]:
        marks = mark(json.loads(task.answer or "{}"), json.loads(answer or "{}"), self._ignore_order)
        # Fields that share a name, since their keys are data, are right only together.
        by_name = dict.fromkeys(self._names(task, marks.right), True)
        by_name |= dict.fromkeys(self._names(task, marks.wrong + marks.missing), False)
        return by_name | {NOTHING_EXTRA: answer is not None and not marks.extra}

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Begins the reply with the answer's first `depth` members, and never with all of them."""
        members = list(json.loads(task.answer or "{}").items())
        if depth >= len(members):
            return None
        # A tokenizer may join a closing quote to the comma after it, so the comma is given too.
        given = json.dumps(dict(members[:depth]), ensure_ascii=False)
        return Guidance(begin=given.removesuffix("}") + ",")

    def _declared_for(self, task: Task) -> Schema | None:
        """The row's own schema, or else the job's."""
        own = task.row.get("schema")
        return schema_of(str(own)) if own else self._declared

    def _shown_for(self, task: Task) -> Schema | None:
        return self._declared_for(task) or self._inferred

    def _feedback(self, task: Task, marks: Marks) -> str:
        kinds = {
            "Wrong fields": [field_name(path) for path in marks.wrong],
            "Missing fields": self._names(
                task, marks.missing
            ),  # a key that the reply lacks may be a part of the answer
            "Fields to leave out": [field_name(path) for path in marks.extra],
        }
        sentences = []
        for kind, names in kinds.items():
            if names:
                more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
                sentences.append(f"{kind}: {', '.join(names[:MAX_NAMED])}{more}.")
        return " ".join(sentences)

    def _names(self, task: Task, paths: list[FieldPath]) -> list[str]:
        schema = self._shown_for(task)
        name_of = schema.name_of if schema else field_name
        return list(dict.fromkeys(map(name_of, paths)))

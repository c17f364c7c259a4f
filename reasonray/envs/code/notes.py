"""The note that is added to a question, which tells what a program must be like to meet the tests."""

import re

from reasonray.core.records import Task
from reasonray.envs.code.records import Problem
from reasonray.envs.code.replies import fenced

EXAMPLES = "It must pass tests such as:"
MAX_EXAMPLE = 1000  # characters of a test file that are added to a question

# These match what `note_for` writes.
_HEADING_OF_CODE = rf"{EXAMPLES}\n|Start from this code\.\n"
_FINAL_SENTENCE = r"(Define [\w, ]+|Name the function \w+|Read from standard .*)\.\Z"
_NOTE = re.compile(rf"\n\n({_HEADING_OF_CODE}|{_FINAL_SENTENCE})")


def note_for(task: Task, problem: Problem, num_public: int) -> str:
    """The starter code, the function's name, or the first `num_public` tests. Empty if the question says enough."""
    lists_asserts = bool(task.row.get("test_list"))  # as MBPP does, whose prompts always show some
    if not lists_asserts:
        starter = str(task.row.get("starter_code") or "")
        entry_point = str(task.row.get("entry_point") or "").strip()
        if starter.strip():
            return f"Start from this code.\n{fenced(starter)}"
        if problem.stub and entry_point in task.question:
            return ""
        if not problem.names:
            return "Read from standard input and write to standard output."
        if problem.after or entry_point.isidentifier():
            function = entry_point if entry_point in problem.names else problem.names[0]
            return f"Name the function {function}."

    define = f"Define {', '.join(problem.names)}."
    examples = "\n".join(test.source or test.code for test in problem.tests[:num_public])
    if not examples or (len(examples) > MAX_EXAMPLE and not lists_asserts):
        return define
    if not any(name in task.question + examples for name in problem.names):
        return f"{EXAMPLES}\n{examples}\n{define}"
    return f"{EXAMPLES}\n{examples}"


def split_question(question: str) -> tuple[str, str]:
    """The statement as its row has it, and the note that was added."""
    if note := _NOTE.search(question):
        return question[: note.start()], question[note.start() :]
    return question, ""

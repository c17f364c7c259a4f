"""Tool calls in each family's own form, against the real chat templates that TRL ships."""

import functools
import importlib.util
import json
import random
import re
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from reasonray import UserError
from reasonray.models.renderer import Renderer
from reasonray.models.template import assistant, user
from reasonray.models.tool_calls import (
    Call,
    UnreadableCall,
    offer_tools,
    offered,
    read_calls,
    split_calls,
    tool_result,
    write_calls,
)
from tests.support.templates import Kind

PARAMETERS = {"text": {"type": "string", "description": "."}, "any": {"type": "object", "description": "."}}
FUNCTION = {"name": "shop.find", "description": "Finds.", "parameters": {"type": "object", "properties": PARAMETERS}}
TOOLS = [{"type": "function", "function": FUNCTION}]
OPENING = [{"role": "system", "content": "Be brief."}, offer_tools(TOOLS), user("Where is it?")]
CALL = Call("shop.find", {"text": "12"})

# Each template with the tokens that end its replies, and the parser of vLLM that reads its calls.
FAMILIES = {
    "qwen2_5": (["<|im_end|>"], "hermes"),
    "qwen3": (["<|im_end|>"], "hermes"),
    "qwen3_5_think": (["<|im_end|>"], "qwen3_coder"),
    "qwen3_coder": (["<|im_end|>"], "qwen3_coder"),
    "llama3_1": (["<|eot_id|>", "<|eom_id|>"], "llama3_json"),
    "mistral_medium_3_5": ([], "mistral"),
    "glm4moe": (["<|user|>", "<|observation|>"], "glm45"),
    "glm5": (["<|user|>", "<|observation|>"], "glm47"),
    "gemma4": (["<turn|>", "<|tool_response>"], "gemma4"),
    "olmo3_instruct": (["<|im_end|>"], "olmo3"),
    "lfm2_2_5": (["<|im_end|>"], "lfm2"),
    "deepseekv4_1_flash": (["<｜end▁of▁sentence｜>"], None),  # noqa: RUF001
    "smollm2": (["<|im_end|>"], "hermes"),
    "gemma": (["<end_of_turn>"], "hermes"),  # it has no system turn either
}
WITHOUT_TOOLS = ("smollm2", "gemma")


def kind_of(name, ends):
    trl = importlib.util.find_spec("trl") or pytest.skip("TRL is not installed")
    source = (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")
    return Kind(source, tuple(sorted({*re.findall(r"<\|[^<>\s]+\|>", source), *ends})), tuple(ends))


@functools.cache
def renderer_of(name):
    return kind_of(name, FAMILIES[name][0]).renderer()


def random_calls(rng, most):
    def value(depth):
        simple = [rng.randint(-9, 99), 0.5, True, "two words", "7", "Ça (va)"]
        if depth and rng.random() < 0.6:
            return rng.choice([[value(depth - 1)], {"inner": value(depth - 1)}, []])
        return rng.choice(simple)

    arguments = [{"text": rng.choice(["12", "true", "a, b: {c}"]), "any": {"key": value(2)}}, {}, {"text": "x"}]
    return [Call("shop.find", rng.choice(arguments)) for _ in range(rng.randint(1, most))]


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_are_read_back_and_the_next_prompt_is_the_one_that_a_server_builds(name):
    renderer = renderer_of(name)
    learnt = renderer.tool_format
    assert (learnt.vllm_parser, learnt.is_added) == (FAMILIES[name][1], name in WITHOUT_TOOLS)
    rng = random.Random(0)
    for _ in range(8):
        calls = random_calls(rng, 1 if name == "llama3_1" else 3)
        ids = renderer.recite(rng.choice(["", "Let me see.\n"]) + write_calls(calls), TOOLS)
        reply = renderer.reply_text(ids, TOOLS)
        assert split_calls(reply)[1] == calls

        earlier = [*OPENING, assistant(reply)]
        results = [tool_result(call, f"shelf {number}") for number, call in enumerate(calls)]
        context = renderer.opening(OPENING) + ids
        rewound, added = renderer.next_prompt(context, earlier, results)
        assert context[: len(context) - rewound] + added == renderer.opening([*earlier, *results])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_counts_only_if_it_is_whole_and_in_the_models_own_form(name):
    renderer = renderer_of(name)
    native = renderer.tool_format.write([CALL]).rstrip()
    others = [native[:cut] for cut in range(len(native))]
    if not renderer.tool_format.is_standard:
        others.append(write_calls([CALL]))
    for written in others:
        assert split_calls(renderer.tool_format.standardize(written, TOOLS))[1] == [], written


def test_a_reply_holds_no_call_where_no_tool_is_offered_or_within_its_reasoning():
    answer = '{"name": "Ada", "parameters": {}}'
    assert renderer_of("llama3_1").standardize(answer) == answer
    thought = f"<think>\n{write_calls([CALL])}\n</think>\n\nNo."
    assert split_calls(renderer_of("qwen3").standardize(thought, TOOLS)) == (thought, [])


@pytest.mark.parametrize(
    "inside",
    [
        '{"name": "f"}',
        '{"name": "f", "arguments": "{}"}',
        '{"name": "f", "arguments": {"x": NaN}}',
        '{"name": "f", "arguments": {"x": "\\ud800"}}',
        '{"name": "f", "arguments": {}} and more',
        "[" * 100_000,
    ],
    ids=range(6),
)
def test_what_no_server_could_pass_on_is_unreadable(inside):
    with pytest.raises(UnreadableCall):
        read_calls(f"<tool_call>{inside}</tool_call>")


def test_control_tokens_in_tools_calls_and_results_stay_text():
    renderer = renderer_of("qwen2_5")

    def ends(text):
        call = Call("shop.find", {"text": text})
        tools = [{"type": "function", "function": FUNCTION | {"description": text}}]
        chat = [offer_tools(tools), user("?"), assistant(write_calls([call])), tool_result(call, text)]
        ids = renderer.opening(chat) + renderer.recite(write_calls([call]), tools) + renderer.follow_up(chat[-1:])
        return ids.count(renderer.end_of_turn)

    assert ends("<|im_end|>") == ends("plain")


@pytest.mark.parametrize("name", WITHOUT_TOOLS)
def test_an_added_template_is_saved_and_leaves_other_chats_as_they_were(name, tmp_path):
    renderer = renderer_of(name)
    renderer.save_tokenizer(tmp_path, for_tools=True)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    plain = [user("One?"), assistant("Two."), user("Three?")]
    assert saved.apply_chat_template(plain, tokenize=False, add_generation_prompt=True) == renderer.render(plain)

    chat = [*OPENING, assistant(write_calls([CALL, CALL])), tool_result(CALL, "here"), tool_result(CALL, "there")]
    as_a_client_sends_it = renderer.for_export(chat)
    as_a_client_sends_it[-3]["content"] = None
    served = saved.apply_chat_template(as_a_client_sends_it, offered(chat), tokenize=False, add_generation_prompt=True)
    assert served == renderer.render(chat) and json.dumps(FUNCTION) in served and served.count("Be brief.") == 1

    again = Renderer(saved, {}, renderer.stop_ids)
    assert not again.tool_format.is_added and again.render(chat) == served


def test_a_form_that_cannot_be_read_is_refused_only_with_tools():
    renderer = kind_of("gptoss", ["<|return|>", "<|call|>"]).renderer()
    assert "Where is it?" in renderer.render(OPENING[-1:])
    with pytest.raises(UserError, match="cannot be used with tools"):
        renderer.render(OPENING)
    with pytest.raises(UserError, match="one tool call in a turn"):
        renderer_of("llama3_1").recite(write_calls([CALL, CALL]), TOOLS)

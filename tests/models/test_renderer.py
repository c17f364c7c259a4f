"""What the renderer learns from each kind of chat template."""

import functools

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reasonray import UserError
from reasonray.models.proof import prove
from reasonray.models.reasoning import final_answer
from reasonray.models.renderer import Renderer
from reasonray.models.template import assistant, user
from tests.support.models import CHATML
from tests.support.templates import KINDS, Kind, channels, chatml

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"
SYSTEM = {"role": "system", "content": "Be brief."}
# By kind: what is taught for the answer A, and for the reasoning R before it.
TAUGHT = {
    "chatml": ("A<|im_end|>", "<think>R</think>A<|im_end|>"),
    "forgets": ("<think>\n\n</think>\n\nA<|im_end|>", "<think>R</think>A<|im_end|>"),
    "opens": ("</think>\n\nA<|im_end|>", "R</think>A<|im_end|>"),
    "channels": (f"{FINAL}A<|return|>", f"{ANALYSIS}R{NEXT}{FINAL}A<|return|>"),
    "unshown channels": (f"{FINAL}A<|return|>", f"{ANALYSIS}R{NEXT}{FINAL}A<|return|>"),
    "thought channel": ("A<|im_end|>", "<|channel>thought\nR\n<channel|>A<|im_end|>"),
    "named pair": ("A<|im_end|>", "<|begin_of_thought|>R<|end_of_thought|>A<|im_end|>"),
    "unheard of": ("A<|im_end|>", "<muse>R<speak>A<|im_end|>"),
    "thinking parts": ("A<|im_end|>", "[THINK]R[/THINK]A<|im_end|>"),
    "no closing token": ("A<|user|>", "<think>R</think>A<|user|>"),
    "last ends text": ("A<|endoftext|>", "<think>R</think>A<|endoftext|>"),
    "footer": ("A<done><|im_end|>", "<think>R</think>A<done><|im_end|>"),
    "parts": ("A<|im_end|>", "<think>R</think>A<|im_end|>"),
    "no system": ("A<|im_end|>", "<think>R</think>A<|im_end|>"),
    "base": (" A<|endoftext|>", " <think>R</think>A<|endoftext|>"),
}


@functools.cache
def renderer_of(kind):
    return KINDS[kind].renderer()


@pytest.mark.parametrize("kind", KINDS)
def test_a_reply_is_written_in_the_models_own_markers_and_read_back(kind):
    renderer = renderer_of(kind)
    prove(renderer)
    plain, reasoned = renderer.recite("A"), renderer.recite("<think>R</think>A")
    assert (renderer.decode(plain), renderer.decode(reasoned)) == TAUGHT[kind]
    assert final_answer(renderer.reply_text(plain)) == final_answer(renderer.reply_text(reasoned)) == "A"
    cut_in_the_reasoning = TAUGHT[kind][1].partition("R")[0] + "It is 42"
    assert final_answer(renderer.standardize(cut_in_the_reasoning)) is None


def test_only_a_template_that_changes_earlier_turns_costs_a_sequence_for_each():
    rewriting = {kind for kind in KINDS if renderer_of(kind).rewrites}
    assert rewriting == {"forgets", "channels", "unshown channels", "thought channel", "named pair", "last ends text"}


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        (f"{ANALYSIS}42?{NEXT}<|channel|>commentary<|message|>42!{NEXT}{FINAL}7", "7"),
        (f"{ANALYSIS}42?{NEXT}<|channel|>final <|constrain|>json<|message|>7", "7"),
        ("<|channel|>commentary<|message|>42", None),
        (f"{ANALYSIS}Hm.</think>42", None),
        (f"{FINAL}7{NEXT}{ANALYSIS}42", None),
        (f"{FINAL}7<|end|>", "7"),
        ("7", "7"),
    ],
)
def test_only_the_final_channel_is_the_answer(written, answer):
    assert final_answer(renderer_of("channels").standardize(written)) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (f"{ANALYSIS}42?{NEXT}{FINAL}7<|return|>", "7"),
        ("analysis42?assistantfinal7", "7"),
        ("<|channel>thought\n42?<channel|>7", "7"),
        ("[THINK]42?[/THINK]7", "7"),
        ("42?[/THINK]7", "7"),
        ("[THINK]42?", None),
        ("<think>Is [THINK] a tag?</think>7", "7"),
        ("analysis shows 7", "analysis shows 7"),
    ],
)
def test_well_known_markers_are_read_without_a_model(reply, answer):
    assert final_answer(reply) == answer


def test_another_familys_reply_is_converted():
    assert renderer_of("thinking parts").as_reply(f"{ANALYSIS}R{NEXT}{FINAL}A") == "[THINK]R[/THINK]A"


def test_reasoning_is_not_taught_once_thinking_is_switched_off():
    assert KINDS["forgets"].renderer(enable_thinking=False).as_reply("<think>R</think>A") == "A"


@pytest.mark.parametrize(
    ("kind", "prefill"), [("channels", f"{FINAL}So"), ("base", " So"), ("opens", "So"), ("forgets", "So")]
)
def test_a_prefill_comes_after_the_answers_header(kind, prefill):
    assert renderer_of(kind).as_prefill("So") == prefill


@pytest.mark.parametrize(
    ("kind", "prompt"),
    [
        ("no system", "<|im_start|>user\nBe brief.\n\nQ<|im_end|>\n<|im_start|>assistant\n"),
        ("parts", "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"),
        ("base", "Be brief.\n\nUser: Q\n\nAssistant:"),
    ],
)
def test_no_message_is_lost(kind, prompt):
    assert renderer_of(kind).render([SYSTEM, user("Q")]) == prompt


@pytest.mark.parametrize("kind", ["opens", "channels", "unheard of", "thinking parts", "parts", "no system", "footer"])
def test_exported_messages_hold_no_special_token_and_render_to_the_trained_tokens(kind):
    renderer, tokenizer = renderer_of(kind), KINDS[kind].tokenizer()
    reply = renderer.recite("<think>R</think>A")
    exported = renderer.for_export([SYSTEM, user("Q"), assistant(renderer.reply_text(reply))])
    assert not any(token in str(exported) for token in KINDS[kind].special)
    trained = renderer.opening([SYSTEM, user("Q")]) + reply
    assert tokenizer.apply_chat_template(exported)["input_ids"][: len(trained)] == trained


def test_a_tokenizer_that_begins_a_text_with_a_space_adds_none_within_a_conversation():
    vocabulary = {char: number for number, char in enumerate("▁\nAQ0abcdefghijklmnopqrstuvwxyz<>/")}
    inner = Tokenizer(models.BPE(vocabulary, []))
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    inner.decoder = decoders.Metaspace(prepend_scheme="first")
    inner.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer = transformers.TokenizersBackend(tokenizer_object=inner, eos_token="<|im_end|>", chat_template=CHATML)
    renderer = Renderer(tokenizer, {})
    built = renderer.opening([user("Q")]) + renderer.recite("A") + renderer.follow_up([user("Q")])
    assert built == renderer.opening([user("Q"), assistant("A"), user("Q")])


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Kind(chatml("{{ m.text }}")), "leaves out the user's message"),
        (Kind(channels("").template, channels("").special, ("<|end|>",)), "would cut short"),
        (Kind(CHATML.replace("assistant\n{%", "assistant<|think|>{%")), "nowhere shows what closes it"),
    ],
)
def test_a_template_that_cannot_work_fails_its_proof(kind, message):
    with pytest.raises(ValueError, match=message):
        prove(kind.renderer())


@pytest.mark.parametrize(
    "template",
    [
        chatml("{{ m.content if m.role != 'assistant' }}"),
        "Q: {{ messages[-1].content }} A:",
        "{{ raise_exception('one turn') if messages | selectattr('role', 'eq', 'user') | list | length > 1 }}" + CHATML,
    ],
)
def test_a_template_for_one_question_serves_that_and_refuses_more(template):
    renderer = Kind(template).renderer()
    prove(renderer)
    assert "Why?" in renderer.render([user("Why?")])
    assert final_answer(renderer.reply_text(renderer.recite("A"))) == "A"
    with pytest.raises(UserError, match="leaves out earlier turns"):
        renderer.follow_up([user("And?")])


def test_tags_that_the_users_turn_mentions_neither_open_nor_close_the_reasoning():
    renderer = Kind(chatml("{{ m.content }}{{ ' Use <think> </think>.' if m.role == 'user' }}")).renderer()
    prove(renderer)
    assert renderer.decode(renderer.recite("<think>R</think>A")) == "<think>R</think>A<|im_end|>"
    assert final_answer(renderer.standardize("7")) == "7"


def test_reasoning_that_the_prompt_has_begun_is_no_answer():
    renderer = Kind(CHATML.replace("assistant\n{%", "assistant\n<think>\nOkay,{%")).renderer()
    prove(renderer)
    assert final_answer(renderer.standardize(" perhaps 42")) is None
    assert final_answer(renderer.standardize(" perhaps 42</think>7")) == "7"


def test_the_plain_template_keeps_its_stops_once_it_is_saved():
    plain = renderer_of("base")
    assert Kind(plain.template.source).renderer().stop_strings == plain.stop_strings != ()

"""A tiny chat template of each kind, with the special tokens that it uses."""

from dataclasses import dataclass

import transformers

from reasonray.models.renderer import Renderer
from tests.support import models


@dataclass(frozen=True)
class Kind:
    template: str | None
    special: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()  # those of the generation config

    def tokenizer(self):
        tokenizer = models.make_tokenizer(self.template)
        tokenizer.add_tokens(list(self.special), special_tokens=True)
        return tokenizer

    def renderer(self, **arguments):
        tokenizer = self.tokenizer()
        return Renderer(tokenizer, arguments, tokenizer.convert_tokens_to_ids(list(self.ends)))

    def model(self, folder):
        tokenizer = self.tokenizer()
        ends = tokenizer.convert_tokens_to_ids(list(self.ends)) or tokenizer.eos_token_id
        models.make_model(folder, vocab_size=len(tokenizer))
        transformers.GenerationConfig(eos_token_id=ends).save_pretrained(folder)
        (folder / "chat_template.jinja").unlink()
        tokenizer.save_pretrained(folder)
        return str(folder)


def chat(turn, asking):
    return "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + asking + "{% endif %}"


def chatml(content="{{ m.content }}", end="<|im_end|>{{ '\n' }}"):
    return chat("<|im_start|>{{ m.role }}\n" + content + end, "<|im_start|>assistant{{ '\n' }}")


def channels(reasoning):
    """The model writes its own headers, and its last turn ends in a token of its own."""
    turn = (
        "{% if m.role == 'assistant' %}" + reasoning + "<|start|>assistant<|channel|>final<|message|>{{ m.content }}"
        "{{ '<|return|>' if loop.last else '<|end|>' }}"
        "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}"
    )
    special = ("<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|return|>")
    return Kind(chat(turn, "<|start|>assistant"), special, ("<|return|>",))


ANALYSIS = (
    "{% if m.thinking and loop.last %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>"
    "{% endif %}"
)
MUSING = "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}<speak>{% endif %}{{ m.content }}"
THINKING_PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ '[THINK]' + part.thinking + '[/THINK]' if part.type == 'thinking' else part.text }}{% endfor %}{% endif %}"
)
REFUSES_SYSTEM = "{{ raise_exception('No system role') if m.role == 'system' else m.content }}"
LAST_ENDS_TEXT = "{{ eos_token if loop.last and m.role == 'assistant' else '<|im_end|>\n' }}"

KINDS = {
    "chatml": Kind(models.CHATML),
    "forgets": Kind(models.THINKING),
    "opens": Kind(models.ALWAYS_THINKING),
    "channels": channels(ANALYSIS),
    "unshown channels": channels(""),
    "thought channel": Kind(models.CHATML, ("<|channel>", "<channel|>")),
    "named pair": Kind(models.CHATML, ("<|begin_of_thought|>", "<|end_of_thought|>")),
    "unheard of": Kind(chatml(MUSING), ("<muse>", "<speak>")),
    "thinking parts": Kind(chatml(THINKING_PARTS), ("[THINK]", "[/THINK]")),
    "no closing token": Kind(
        chat("<|{{ m.role }}|>\n{{ m.content }}", "<|assistant|>{{ '\n' }}"),
        ("<|system|>", "<|user|>", "<|assistant|>"),
        ("<|user|>",),
    ),
    "last ends text": Kind(chatml(end=LAST_ENDS_TEXT)),
    "footer": Kind(chatml(end="{{ '<done>' if m.role == 'assistant' }}<|im_end|>"), ("<done>",), ("<|im_end|>",)),
    "parts": Kind(chatml("{% for part in m.content %}{{ part.text }}{% endfor %}")),
    "no system": Kind(chatml(REFUSES_SYSTEM)),
    "base": Kind(None),
}

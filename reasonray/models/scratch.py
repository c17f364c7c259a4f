"""A new model from a job's `architecture`, with a tokenizer made for its warm start."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reasonray.core.errors import UserError, first_line, suggest
from reasonray.core.records import digest
from reasonray.store.files import cache_folder

MAX_WORDS = 1024  # in the vocabulary, besides the 256 bytes
# A word is a number, or the text between two numbers, and never crosses a line's end.
# So "12 + 7 = 19\n" splits into "12", " + ", "7", " = ", "19" and "\n".
_WORD = r"\d+|[^\d\n]*\n|[^\d\n]+"
_END = "<|end|>"
_REPLY = "<|reply|>"
# The shortest chat template that marks replies. REPLY and END stand for the two tokens above.
_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}REPLY{{ m.content }}END"
    "{% else %}{{ m.content }}{{ '\n' if m.role == 'system' }}{% endif %}{% endfor %}"
    "{{ 'REPLY' if add_generation_prompt }}"
)


def build_model(architecture: dict[str, Any], texts: Iterable[str], seed: int) -> Path:
    """Build a random model in this node's cache, and return its folder. The same arguments give the same model."""
    from reasonray.models.loading import save_random_model

    tokenizer = _tokenizer(texts)
    folder = cache_folder() / digest(architecture, tokenizer.get_vocab(), seed)
    if not folder.exists():
        unfinished = tempfile.mkdtemp(dir=folder.parent)
        save_random_model(_config(architecture, tokenizer), seed, unfinished)
        tokenizer.save_pretrained(unfinished)
        try:
            Path(unfinished).rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(unfinished)
    return folder


def _config(architecture: dict[str, Any], tokenizer: Any) -> Any:
    from transformers import AutoConfig

    from_tokenizer = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    settings = {"model_type": "llama", "pad_token_id": None} | architecture | from_tokenizer
    try:
        defaults = json.loads(AutoConfig.for_model(settings["model_type"]).to_json_string(use_diff=False))
        valid = defaults.keys() - from_tokenizer.keys()
        if unknown := sorted(architecture.keys() - valid):
            raise UserError(f"unknown key 'architecture.{unknown[0]}'; {suggest(unknown[0], sorted(valid))}")
        return AutoConfig.for_model(**settings)
    except UserError:
        raise
    except Exception as error:  # a config has errors of its own for a wrong type
        raise UserError(f"architecture: {first_line(error)[:200]}") from None


def _tokenizer(texts: Iterable[str]) -> Any:
    """A tokenizer with one token for each common word of the texts. It spells any other word in bytes."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import TokenizersBackend

    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_WORD), "isolated"), as_bytes])
    counts = Counter(word for text in texts for word, _ in split.pre_tokenize_str(text))
    common_words = [word for word, _ in counts.most_common(MAX_WORDS)]
    tokens = dict.fromkeys(sorted(as_bytes.alphabet()) + common_words)  # a word of one byte is there already
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], ignore_merges=True))
    tokenizer.pre_tokenizer = split
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_END, _REPLY])
    template = _TEMPLATE.replace("REPLY", _REPLY).replace("END", _END)
    return TokenizersBackend(tokenizer_object=tokenizer, eos_token=_END, chat_template=template)

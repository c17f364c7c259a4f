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

WORDS = 1024  # at most, besides the 256 bytes
_WORD = r"\d+|[^\d\n]*\n|[^\d\n]+"  # a number, or what stands between two; never across a line's end
_END, _REPLY = "<|end|>", "<|reply|>"
_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}REPLY{{ m.content }}END"
    "{% else %}{{ m.content }}{{ '\n' if m.role == 'system' }}{% endif %}{% endfor %}"
    "{{ 'REPLY' if add_generation_prompt }}"
)


def build_model(architecture: dict[str, Any], texts: Iterable[str], seed: int) -> Path:
    """A model folder in this node's cache. The same arguments give the same one."""
    from reasonray.models.forward import save_random_model

    tokenizer = _tokenizer(texts)
    folder = cache_folder() / digest(architecture, tokenizer.get_vocab(), seed)
    if not folder.exists():
        partial = tempfile.mkdtemp(dir=folder.parent)
        save_random_model(_config(architecture, tokenizer), seed, partial)
        tokenizer.save_pretrained(partial)
        try:
            Path(partial).rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(partial)
    return folder


def _config(architecture: dict[str, Any], tokenizer: Any) -> Any:
    from transformers import AutoConfig

    ours = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    try:
        known = json.loads(AutoConfig.for_model(architecture.get("model_type", "llama")).to_json_string(False))
        if unknown := sorted(architecture.keys() - (valid := known.keys() - ours.keys())):
            raise UserError(f"unknown key 'architecture.{unknown[0]}'; {suggest(unknown[0], sorted(valid))}")
        return AutoConfig.for_model(**{"model_type": "llama", "pad_token_id": None} | architecture | ours)
    except UserError:
        raise
    except Exception as error:  # a config has errors of its own for a wrong type
        raise UserError(f"architecture: {first_line(error)[:200]}") from None


def _tokenizer(texts: Iterable[str]) -> Any:
    """One token for each common word, and bytes for the rest."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import TokenizersBackend

    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_WORD), "isolated"), as_bytes])
    counts = Counter(word for text in texts for word, _ in split.pre_tokenize_str(text))
    words = dict.fromkeys([*sorted(as_bytes.alphabet()), *(word for word, _ in counts.most_common(WORDS))])
    inner = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, [], ignore_merges=True))
    inner.pre_tokenizer, inner.decoder = split, decoders.ByteLevel()
    inner.add_special_tokens([_END, _REPLY])
    template = _TEMPLATE.replace("REPLY", _REPLY).replace("END", _END)
    return TokenizersBackend(tokenizer_object=inner, eos_token=_END, chat_template=template)

"""Tiny random models of real architectures, with a tokenizer of single bytes. Nothing is downloaded."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Behaves as Qwen3's does: earlier turns lose their reasoning, the last turn gains an empty block, and
# enable_thinking=false closes the block in the prompt.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}"
    "{% if loop.last and '</think>' not in m.content %}<think>\n\n</think>\n\n{% endif %}"
    "{{ m.content if loop.last else m.content.split('</think>')[-1].lstrip() }}"
    "{% else %}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
# Opens the reasoning in the prompt, as DeepSeek-R1's does.
ALWAYS_THINKING = CHATML.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")


def make_tokenizer(template=CHATML):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    inner.add_tokens(["<think>", "</think>"])
    return transformers.TokenizersBackend(tokenizer_object=inner, eos_token="<|endoftext|>", chat_template=template)


def make_model(folder, architecture="llama", template=CHATML, **changes):
    tokenizer = make_tokenizer(template)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "max_position_embeddings": 512,
        "initializer_range": 0.1,
        "tie_word_embeddings": False,
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": None,
        "pad_token_id": None,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **copy.deepcopy(sizes | changes))
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 16, "long_factor": [4.0] * 16}

# What each one adds, and whether it can run packed.
ARCHITECTURES = {
    "llama": ({}, True),
    "qwen3": ({}, True),  # norms on queries and keys
    "mistral": ({"sliding_window": 6}, True),
    "gemma3_text": ({"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}, True),
    # Soft caps on attention and logits, low enough to matter.
    "gemma2": ({"sliding_window": 6, "attn_logit_softcapping": 0.2, "final_logit_softcapping": 2.0}, True),
    "gpt_oss": ({"sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 1}, True),  # attention sinks
    "granite": ({"logits_scaling": 4.0}, True),
    "phi3": ({"rope_parameters": LONGROPE, "original_max_position_embeddings": 20}, True),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, False),  # tokens also meet in a convolution
    "falcon_mamba": ({"state_size": 4}, False),  # recurrent states, and no attention
}


def plain_logprobs(model, ids):
    """The reference: one sequence through the model's own forward pass."""
    logits = model(input_ids=torch.tensor([ids[:-1]]), use_cache=False).logits[0]
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def stepwise_logprobs(model, prompt, reply):
    """The reference for sampling: a forward pass for each token, since a rope may change as the sequence grows."""
    return torch.stack([plain_logprobs(model, [*prompt, *reply[: index + 1]])[-1] for index in range(len(reply))])

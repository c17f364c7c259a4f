"""A tiny Llama or Qwen3 in NumPy. It lets a scripted engine score an adapter's probe without importing torch."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


def read_weights(model, adapter=None):
    """The model's tensors by name, with the update of the PEFT adapter in that folder added."""
    weights = load_file(Path(model, "model.safetensors"))
    if adapter is None:
        return weights
    config = json.loads(Path(adapter, "adapter_config.json").read_text())
    factors = load_file(Path(adapter, "adapter_model.safetensors"))
    for name, down in factors.items():
        if ".lora_A." in name:
            up = factors[name.replace(".lora_A.", ".lora_B.")]
            target = name.removeprefix("base_model.model.").replace(".lora_A.", ".")
            weights[target] = weights[target] + config["lora_alpha"] / config["r"] * up @ down
    return weights


class PlainModel:
    def __init__(self, model, adapter=None):
        self._config = json.loads(Path(model, "config.json").read_text())
        self._weights = read_weights(model, adapter)

    def logprobs(self, token_ids):
        """The log-probability of each token after the first."""
        hidden = self._weights["model.embed_tokens.weight"][token_ids]
        for number in range(self._config["num_hidden_layers"]):
            layer = f"model.layers.{number}"
            hidden = hidden + self._attention(f"{layer}.self_attn", self._norm(f"{layer}.input_layernorm", hidden))
            hidden = hidden + self._mlp(f"{layer}.mlp", self._norm(f"{layer}.post_attention_layernorm", hidden))
        logprobs = log_softmax(self._linear("lm_head", self._norm("model.norm", hidden)))
        return logprobs[range(len(token_ids) - 1), token_ids[1:]].tolist()

    def _attention(self, name, hidden):
        queries, keys, values = (self._heads(name, part, hidden) for part in "qkv")
        scores = self._rotated(queries) @ self._rotated(keys).swapaxes(1, 2) / np.sqrt(self._config["head_dim"])
        is_visible = np.tri(len(hidden), dtype=bool)
        mixed = np.exp(log_softmax(np.where(is_visible, scores, -np.inf))) @ values
        return self._linear(f"{name}.o_proj", mixed.swapaxes(0, 1).reshape(len(hidden), -1))

    def _heads(self, name, part, hidden):
        """Shaped (query head, position, head size)."""
        heads = self._linear(f"{name}.{part}_proj", hidden).reshape(len(hidden), -1, self._config["head_dim"])
        if f"{name}.{part}_norm.weight" in self._weights:
            heads = self._norm(f"{name}.{part}_norm", heads)
        return heads.repeat(self._config["num_attention_heads"] // heads.shape[1], axis=1).swapaxes(0, 1)

    def _rotated(self, heads):
        _, positions, size = heads.shape
        frequencies = self._config["rope_parameters"]["rope_theta"] ** (-np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(positions), frequencies)
        first, second = np.split(heads, 2, axis=-1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def _mlp(self, name, hidden):
        gate = self._linear(f"{name}.gate_proj", hidden)
        silu = gate * (1 + np.tanh(gate / 2)) / 2
        return self._linear(f"{name}.down_proj", silu * self._linear(f"{name}.up_proj", hidden))

    def _linear(self, name, hidden):
        return hidden @ self._weights[f"{name}.weight"].T

    def _norm(self, name, hidden):
        mean_square = (hidden**2).mean(-1, keepdims=True)
        return hidden / np.sqrt(mean_square + self._config["rms_norm_eps"]) * self._weights[f"{name}.weight"]


def log_softmax(scores):
    return scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)

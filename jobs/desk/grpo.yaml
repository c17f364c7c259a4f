# Group RL on four-number Countdown, where most groups start all wrong. A model of a million parameters, from scratch.
architecture:
  model_type: llama
  num_hidden_layers: 4
  hidden_size: 128
  intermediate_size: 384
  num_attention_heads: 4
  max_position_embeddings: 128
  tie_word_embeddings: true
env: {name: countdown, size: 4, numbers: [1, 9], targets: [5, 40], format: compact, demonstrations: solution}
tasks:
  train: {path: generated, split: train, limit: 2000}
  validation: {path: generated, split: validation, limit: 300}
  eval: {path: generated, split: test_seen, limit: 1000}
warm_start:
  tasks: {path: generated, split: warm_start, limit: 6000}
  learning_rate: 3.0e-3
  epochs: 8
roles:
  generator: {system: ""}
method: grpo
rounds: 1
grpo: {steps: 40, tasks_per_step: 16, learning_rate: 1.0e-3}
sampling: {max_tokens: 48}
train: {full: true, batch_size: 64, micro_batch_tokens: 2048}
engine: {kind: transformers, max_batch: 256}
